"""What kvspec needs of an engine."""

from typing import Protocol

from kvspec.spec.config import Config
from kvspec.spec.layout import Layout
from kvspec.spec.scenario import Add, Input, PauseMode, Scenario
from kvspec.spec.trace import Audit, Outcome, Trace, WasReset


class Instance(Protocol):
    """An engine that has started on one config. A method raises Unsupported for what the engine lacks."""

    layout: Layout

    def add(self, request: Add, time: int) -> None: ...

    def add_input(self, turn: Input, time: int) -> None: ...

    def end_input(self, request: str, time: int) -> None: ...

    def abort(self, request: str) -> None: ...

    def pause(self, mode: PauseMode | None) -> None: ...

    def reset(self, preempt: bool) -> WasReset: ...

    def has_work(self) -> bool: ...

    def step(self) -> None:
        """One iteration of the engine's loop. It appends what it schedules and settles to the trace."""

    def audit(self) -> Audit: ...


class Engine(Protocol):
    def start(self, config: Config, trace: Trace) -> Instance:
        """A fresh instance that writes to `trace`. Raises Refused or Unsupported."""


class Backend(Protocol):
    """Runs whole scenarios, each on a fresh engine, in this process or another."""

    def run(self, scenario: Scenario) -> Outcome: ...

    def restart(self) -> None:
        """Forgets whatever earlier scenarios left in the process."""

    def clone(self) -> "Backend":
        """One that can run beside this one."""
