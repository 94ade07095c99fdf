"""`pause`: a paused engine schedules only what its state allows."""

from collections.abc import Iterator

from kvspec.contract.history import History
from kvspec.contract.request import Request
from kvspec.spec.finding import Violation
from kvspec.spec.trace import Idle, Scheduled


def step_is_allowed(history: History, step: Scheduled) -> Iterator[Violation]:
    """Under "keep" a step is empty. Under "wait" it serves only requests that have started, preempted or not."""
    if not history.pause:
        return
    names = [work.request for work in step.work] + [load.request for load in step.traffic.loads]
    for request in history.named(names):
        if history.pause == "keep" or not (request.was_admitted or "load" in request.waited_for):
            message = f"request {request.name} is scheduled although the engine is paused in the mode {history.pause}"
            yield Violation("pause", "scheduled", message)


def wait_is_over(history: History, _: Idle) -> Iterator[Violation]:
    """Under "wait", an engine is idle only when no request that has started is left with its blocks."""
    if history.pause == "wait" and (request := next(filter(_is_under_way, history.pending.values()), None)):
        message = f"a pause that waits for requests is over, but {request.name} has started and still holds blocks"
        yield Violation("pause", "over-early", message)


def _is_under_way(request: Request) -> bool:
    """A preemption that recovers from a failed load shows only in the next step, and there may be none."""
    if request.running and request.has_bad_kv:
        return False
    return request.running or ("load" in request.waited_for and any(request.held))
