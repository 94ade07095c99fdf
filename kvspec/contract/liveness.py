"""`progress`, `completion` and `no-crash`: the engine keeps going, and every request gets to its end."""

from collections.abc import Iterator

from kvspec.contract.history import History
from kvspec.contract.request import Request
from kvspec.harness.drain import EMPTY_STEPS_ALLOWED, LAPS
from kvspec.spec.finding import Place, Violation
from kvspec.spec.trace import Crashed, Drained, Idle, Scheduled


def progress(history: History, step: Scheduled) -> Iterator[Violation]:
    """With work pending and nothing outstanding, the engine schedules a token within a few steps."""
    if history.empty_steps <= EMPTY_STEPS_ALLOWED:
        return
    layout = history.layout
    stall = f"{history.empty_steps} steps in a row schedule nothing"
    if step.refused:
        refused = history.requests[step.refused[0]]
        yield Violation(
            "progress",
            "never-fits",
            f"{stall}: {_describe(refused)} is refused blocks with {step.free} of "
            f"{layout.pool_blocks} free ({layout.quote('max_model_len')}, {layout.quote('block_size')})",
            _in_the_way(history, refused.name),
            Place(refused.name),
        )
    else:
        yield Violation(
            "progress",
            "zero-tokens",
            f"{stall} although {_first_pending(history)} has work and no allocation is refused "
            f"({layout.quote('token_budget')}, {layout.quote('block_size')})",
            place=Place(next(iter(history.pending))),
        )


def no_request_is_lost(history: History, _: Idle) -> Iterator[Violation]:
    """An engine is idle only when it is paused, or nothing is pending but requests that await input."""
    lost = [request for request in history.pending.values() if request.waits_for != "input"]
    if lost and not history.pause:
        message = f"the engine says that it has no work, but {_describe(lost[0])} has not ended"
        yield Violation("progress", "lost-request", message)


def completion(history: History, drained: Drained) -> Iterator[Violation]:
    """Once arrivals stop, every accepted request finishes."""
    if history.pending and drained.end == "cycling":
        layout = history.layout
        yield Violation(
            "completion",
            "livelock",
            f"{_first_pending(history)} never finishes: the same step came {LAPS} times with nothing gained "
            f"({layout.pool_blocks} blocks, {layout.quote('token_budget')}, {layout.quote('block_size')})",
        )
    elif history.pending and drained.end == "stalled":
        message = f"{_first_pending(history)} never finishes: the engine's loop goes on, but runs no tokens"
        yield Violation("completion", "stall", message)


def no_crash(crash: Crashed) -> Iterator[Violation]:
    """No legal event makes the engine raise, exit or spin."""
    yield Violation("no-crash", crash.how, crash.detail, crash.site)


def _in_the_way(history: History, refused: str) -> str:
    """Queued requests that hold blocks, after a load or a turn, point to another cause than too small a pool."""
    parked = {name for name, request in history.pending.items() if any(request.held) and not request.running}
    return "parked" if refused in parked else "behind-parked" if parked else ""


def _describe(request: Request) -> str:
    return f"request {request.name} (prompt {request.prompt}, output {request.delivered})"


def _first_pending(history: History) -> str:
    return _describe(next(iter(history.pending.values())))
