"""`watermark`: admissions leave the declared reserve to the running requests."""

from collections.abc import Iterator
from itertools import chain

from kvspec.contract.history import History
from kvspec.contract.request import Request
from kvspec.spec.arithmetic import Blocks, leaves_watermark
from kvspec.spec.finding import Violation
from kvspec.spec.trace import Scheduled


def reserve_is_left(history: History, step: Scheduled) -> Iterator[Violation]:
    """An admission that takes blocks leaves the declared reserve free. Running requests may grow into it."""
    layout = history.layout
    if not layout.watermark or not (admitted := [work.request for work in step.work if work.admitted]):
        return
    gained = {request.name: _gained(request, step) for request in history.named(step.held)}
    taken = sum(blocks for name, blocks in gained.items() if name in admitted)
    # The admissions may have come first in the step, before anything else was allocated.
    free = step.free + sum(gained.values()) + len(set(step.traffic.pinned).difference(*chain(*step.held.values())))
    if not taken or leaves_watermark(taken, free, layout.watermark):
        return
    is_alone = len(history.running().difference(step.preempted).union(admitted)) == 1
    if not (is_alone and layout.watermark_spares_first):
        message = (
            f"admitting request {admitted[-1]} leaves {step.free} of {layout.pool_blocks} blocks free, "
            f"under the watermark of {layout.watermark}"
        )
        yield Violation("watermark", "reserve-alone" if is_alone else "reserve", message)


def _gained(request: Request, step: Scheduled) -> Blocks:
    return len(set(chain(*step.holding(request.name, request.held))).difference(*request.held))
