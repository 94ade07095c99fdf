"""Ctrl-C, and a CI system's SIGTERM."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


class Interrupts:
    """While `patient`, the first signal only asks for a stop, so that a finding in hand can be confirmed."""

    def __init__(self) -> None:
        self.patient = False
        self.seen = False

    def stopped(self) -> bool:
        return self.seen

    @contextmanager
    def handled(self) -> Iterator[None]:
        earlier = {number: signal.signal(number, self._handle) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    def _handle(self, number: int, frame: object) -> None:
        if self.seen or not self.patient:
            raise KeyboardInterrupt
        self.seen = True
