"""The explorer's graph as seen from one request, and from its transfers."""

from collections.abc import Callable
from dataclasses import dataclass, field

from kvspec.explore.world import World
from kvspec.spec.scenario import Event

Transition = tuple[str, str, str]
"""From a phase, by an event, to a phase."""

REQUEST_PHASES = {
    "new": "It has not arrived.",
    "queued": "It waits for its first admission.",
    "parked": "It is queued, and holds blocks for a load.",
    "prefilling": "It runs, and its latest step samples no token.",
    "decoding": "It runs, and its latest step samples a token.",
    "preempted": "It has lost its blocks, and is queued again.",
    "ended": "It has finished or been aborted.",
}
TRANSFER_PHASES = {
    "none": "No transfer concerns the request.",
    "loading": "The connector may write its blocks.",
    "loaded": "The load has succeeded, and the request waits to be admitted.",
    "failed": "The load has failed, and the request waits to be admitted.",
    "abandoned": "The request has ended during its load, which keeps the blocks.",
    "sending": "The request has ended, and a send keeps its blocks.",
    "released": "The request has ended, and no transfer keeps its blocks.",
}


def request_phase(world: World, name: str) -> str:
    request = world.engine.requests.get(name)
    if request is None:
        return "new"
    if request.status in ("finished", "aborted"):
        return "ended"
    if request.is_running:
        has_sampled = request.samples_in_flight or (request.outputs and request.settled == request.known - 1)
        return "decoding" if has_sampled else "prefilling"
    return "parked" if request.tables else "preempted" if world.judge.history.requests[name].was_admitted else "queued"


def transfer_phase(world: World, name: str) -> str:
    request = world.engine.requests.get(name)
    if request is None:
        return "none"
    if name in world.engine.scheduler.transferring:
        return "abandoned" if request.is_loading else "sending"
    if request.status in ("finished", "aborted"):
        return "released"
    if request.load:
        return "failed" if request.load.fails else "loaded"
    return "loading" if request.is_loading else "none"


@dataclass
class Lifecycle:
    phase: Callable[[World, str], str]
    transitions: set[Transition] = field(default_factory=set)

    def note(self, before: World, event: Event, after: World) -> None:
        for name in after.engine.requests:
            if (old := self.phase(before, name)) != (new := self.phase(after, name)):
                self.transitions.add((old, event.event, new))
