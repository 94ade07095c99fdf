"""`kv-lifetime` for loads and sends, which run in no order with the steps."""

from collections.abc import Iterator
from itertools import chain

from kvspec.contract.columns import Touched, blocks_in
from kvspec.contract.history import History
from kvspec.harness.outside import targets
from kvspec.spec.arithmetic import BlockId
from kvspec.spec.finding import Place, Violation
from kvspec.spec.trace import Scheduled


class Transfers:
    def __init__(self, history: History) -> None:
        self.history = history
        self.blocks: dict[tuple[str, str], set[BlockId]] = {}
        """What each load and send that is under way uses."""
        self.touched: list[Touched] = []
        """What the earlier steps that are still in flight read or write."""

    def check(self, step: Scheduled, touched: Touched) -> Iterator[Violation]:
        """Call it once the step is in the history."""
        layout, traffic = self.history.layout, step.traffic
        del self.touched[: max(0, len(self.touched) + 1 - len(self.history.in_flight))]
        for load in traffic.loads:
            if not load.synchronous:
                self.blocks["load", load.request] = {block for _, _, block in targets(layout, load, load.start)}
                yield from self._has_no_race(load.request, step, touched)
        for name, tables in traffic.sends.items():
            self.blocks["send", name] = set(chain.from_iterable(tables)).difference(layout.reserved)
        yield from self._blocks_stay_held()
        for ended in (*(("load", load.request) for load in traffic.loaded), *(("send", name) for name in traffic.sent)):
            self.blocks.pop(ended, None)
        self.touched.append(touched)

    def _has_no_race(self, name: str, step: Scheduled, touched: Touched) -> Iterator[Violation]:
        """No load targets a block that a step in flight touches, or that the worker is told to zero."""
        blocks = self.blocks["load", name]
        if raced := blocks & blocks_in(touched, *self.touched):
            message = f"a load for request {name} writes block {min(raced)}, which a step in flight still uses"
            yield Violation("kv-lifetime", "load-race", message, place=Place(name, block=min(raced)))
        if raced := blocks.intersection(step.zeroed):
            message = f"block {min(raced)} is zeroed while a load for request {name} writes it"
            yield Violation("zeroing", "loaded-block", message, place=Place(name, block=min(raced)))

    def _blocks_stay_held(self) -> Iterator[Violation]:
        """A request holds the blocks of its transfer until that has ended, even if the request has."""
        for (kind, name), blocks in self.blocks.items():
            if gone := blocks.difference(*self.history.requests[name].held):
                message = f"block {min(gone)} is freed while a {kind} for request {name} is under way"
                yield Violation("kv-lifetime", kind, message, place=Place(name, block=min(gone)))
