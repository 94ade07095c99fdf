"""Takes in the result of the oldest step in flight: tokens, endings, and transfers that are over."""

from kvspec.reference.request import Chunk, Request
from kvspec.reference.scheduler import Scheduler
from kvspec.spec.trace import Output, Traffic


def settle(scheduler: Scheduler, sampled: list[list[int]], traffic: Traffic) -> list[Output]:
    chunks, deferred = scheduler.in_flight.popleft()
    scheduler.pool.give_back(deferred)
    failed = {load.request: load for load in traffic.loaded if load.fails}
    outputs, continuing = [], []
    for chunk, tokens in zip(chunks, sampled, strict=True):
        request = chunk.request
        if request.name in failed and failed[request.name].synchronous:
            request.settled = min(request.settled, failed[request.name].good_end)
            request.discard_steps()
        if chunk in request.discarded:
            request.discarded.remove(chunk)
        elif output := _take_in(scheduler, chunk, tokens):
            outputs.append(output)
            if output.ending and _goes_on(scheduler, request, trimmed=len(tokens) - len(output.tokens)):
                continuing.append(request)
    for request in continuing:
        scheduler.withdraw(request)
        scheduler.queue.append(request)
    doomed = [each for each in (*scheduler.running, *scheduler.queue) if _has_failed(scheduler, each, set(failed))]
    scheduler.bad_grammars.clear()
    for request in doomed:
        scheduler.remove(request, aborted=True)
    _end_transfers(scheduler, traffic)
    return outputs + [Output(request.name, [], "error") for request in doomed]


def _take_in(scheduler: Scheduler, chunk: Chunk, sampled: list[int]) -> Output | None:
    request, layout = chunk.request, scheduler.layout
    output = Output(request.name, [], "stop" if layout.pooling and chunk.samples else None)
    for token in sampled:
        request.text.extend([token])
        output.tokens.append(token)
        output.ending = scheduler.rules.ending(request.turn, token, request.known, layout.max_model_len)
        if output.ending:
            break
    if chunk in request.outdated:
        request.outdated.remove(chunk)
    else:
        request.in_flight.remove(chunk)
        chunk.start = request.settled
        request.settled = chunk.certain_end + len(output.tokens[1:])
        scheduler.cache.publish(chunk, scheduler.rules.published_when_settled(layout, request))
    return output if output.tokens or output.ending else None


def _goes_on(scheduler: Scheduler, request: Request, trimmed: int) -> bool:
    """At the end of a turn, a request leaves unless it streams and its input has not ended."""
    if request.asked.streaming:
        scheduler.rules.on_turn_end(scheduler.layout, request, trimmed)
        request.discard_steps()
    if not request.asked.streaming or request.inputs == [None]:
        scheduler.remove(request, aborted=False)
        return False
    request.waits_for = "input"
    if request.inputs and (following := request.inputs.pop(0)):
        scheduler.begin_turn(request, *following)
    return True


def _has_failed(scheduler: Scheduler, request: Request, failed_loads: set[str]) -> bool:
    return request in scheduler.bad_grammars or (
        request.name in failed_loads and scheduler.layout.load_failure == "fail"
    )


def _end_transfers(scheduler: Scheduler, traffic: Traffic) -> None:
    loads = {load.request: load for load in traffic.loaded if not load.synchronous}
    for request in scheduler.queue:
        request.load = loads.get(request.name, request.load)
    for name in (*sorted(loads), *sorted(traffic.sent)):
        if name in scheduler.lingering:
            scheduler.free(*scheduler.lingering.pop(name))
