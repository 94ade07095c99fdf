"""The reference's rules for loads and sends."""

from kvspec.reference.request import Chunk, Request
from kvspec.spec.arithmetic import Blocks, Position, Tokens
from kvspec.spec.config import LOADERS
from kvspec.spec.layout import Layout
from kvspec.spec.trace import Loading


def takes_load(layout: Layout, is_asynchronous: bool, hit: Position) -> bool:
    """A synchronous load is declined if its failure could not be undone by going back in the request's own blocks."""
    can_go_back = layout.steps_in_flight == 1 and all(group.kind == "full" for group in layout.groups)
    return is_asynchronous or can_go_back or layout.load_failure != "recompute"


def first_step_after_load(end: Position, known: Tokens) -> Position:
    """A load brings the blocks for the step that follows it, which after a whole prompt starts a token earlier."""
    return min(end, known - 1)


def reserve_for_load(layout: Layout, under_way: list[Request]) -> Blocks:
    """A load may take any free block. A request that is later left without can take them from a parked one."""
    return 0


def on_load(layout: Layout, request: Request, load: Loading) -> None:
    """Every load is followed."""


def zeroes(chunk: Chunk) -> bool:
    """New blocks are zeroed, except those of an asynchronous load, which the zeroing might overtake."""
    return chunk.count > 0


def published_when_loaded(request: Request, end: Position) -> Position:
    """Loaded blocks are cached when the request's first step settles."""
    return 0


def kept_of_failed_load(layout: Layout, load: Loading) -> Position:
    """After an asynchronous load has failed, the request starts afresh."""
    return 0


def defers_frees(layout: Layout) -> bool:
    """Where a load might overtake a step in flight, that step's blocks are freed only when it has settled."""
    return layout.steps_in_flight > 1 and layout.connector in LOADERS


def polls_transfers() -> bool:
    """The loop goes on until the transfers of requests that have ended are over."""
    return True
