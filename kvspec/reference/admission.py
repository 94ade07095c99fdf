"""Admissions: each queued request in turn starts, starts a load, is skipped, or blocks the queue."""

from kvspec.harness.fake_model import PLACEHOLDER
from kvspec.reference.ordering import Move
from kvspec.reference.plan import Plan
from kvspec.reference.request import Chunk, Request, Tables
from kvspec.spec.arithmetic import Position, Tokens


def admit_queued(plan: Plan) -> None:
    scheduler, rules = plan.scheduler, plan.rules
    queue, skipped = scheduler.queue, []
    between_turns = sum(request.waits_for == "input" for request in queue)
    adapters = rules.adapters_in_use(
        plan.layout,
        {request.asked.adapter for request in scheduler.running} - {""},
        {chunk.request.asked.adapter for chunk in plan.chunks} - {""},
    )
    for request in queue.in_order():
        is_full = rules.seats_taken(len(scheduler.running), between_turns) >= plan.layout.max_running
        # A step that had to preempt has no room for newcomers.
        if plan.preempted or is_full or plan.budget <= 0 or rules.is_held(scheduler.pause, request in queue.aside):
            break
        has_slot = len((adapters | {request.asked.adapter}) - {""}) <= plan.layout.max_adapters
        move = _consider(plan, request) if _is_ready(plan, request) and has_slot else "skip"
        if move == "block":
            break
        if move == "skip":
            skipped.append(request)
        else:
            queue.remove(request)
            scheduler.running.append(request)
            request.is_running, request.is_decoding = True, plan.chunks[-1].samples
            adapters |= {request.asked.adapter} - {""}
    queue.regroup(skipped)


def _is_ready(plan: Plan, request: Request) -> bool:
    scheduler, grammar = plan.scheduler, request.asked.grammar
    if request.waits_for == "load" and request.load:
        _take_in_load(plan, request)
    elif request.waits_for == "grammar" and grammar and not scheduler.outside.is_compiling(request.name):
        if grammar.fails:
            plan.rules.on_bad_grammar()
            scheduler.bad_grammars.append(request)
        else:
            request.waits_for = None
    return not request.waits_for and not (request.outdated and plan.rules.awaits_lost_steps())


def _take_in_load(plan: Plan, request: Request) -> None:
    assert request.load
    end = plan.rules.kept_of_failed_load(plan.layout, request.load) if request.load.fails else request.load.end
    # A step needs a token to compute, so after a whole prompt the request goes back by one.
    request.settled, request.waits_for = min(end, request.known - 1), None
    if end:
        loaded = Chunk(request, end, 0, [], samples=False, admitted=True)
        plan.scheduler.cache.publish(loaded, plan.rules.published_when_loaded(request, end))
    else:
        plan.scheduler.allocator.release_all(request)


def _consider(plan: Plan, request: Request) -> Move:
    scheduler, rules = plan.scheduler, plan.rules
    if request.settled:
        return _admit(plan, request, request.settled, request.tables)
    hits = scheduler.cache.look_up(request)
    hit = request.reuse.hit
    if (offer := scheduler.outside.offer(request.name, hit, request.known)) is None:
        return "skip"
    if offer.end == hit or not rules.takes_load(plan.layout, offer.is_asynchronous, hit):
        return _admit(plan, request, hit, request.tables or hits)
    tables = request.tables or scheduler.allocator.skip_to(hits, rules.first_step_after_load(offer.end, request.known))
    if not offer.is_asynchronous:
        return _admit(plan, request, offer.end, tables, loaded=offer.end - hit)
    under_way = [each for each in scheduler.running if each.load or not each.is_decoding]
    under_way += [each for each in scheduler.queue if each.load or each.waits_for == "load"]
    load = Chunk(request, offer.end, 0, [], samples=False, admitted=True, loaded=offer.end - hit)
    if not _allocate(plan, load, tables, rules.reserve_for_load(plan.layout, under_way)):
        return "block"
    request.waits_for, request.load = "load", None
    return "skip"


def _admit(plan: Plan, request: Request, start: Position, tables: Tables, loaded: Tokens = 0) -> Move:
    ask, encoder = plan.ask(request, start), plan.scheduler.encoder
    if (count := plan.rules.count(plan.layout, ask)) <= 0:
        return "block"
    request.drafts = [PLACEHOLDER] * plan.rules.padding(plan.layout, ask)
    chunk = plan.chunk(request, start, count, loaded)
    move = plan.rules.short_of_media(plan.layout, chunk.count, request.undrafted(start)) if request.items else "admit"
    if move == "admit" and _allocate(plan, chunk, tables):
        return "admit"
    request.drafts = []
    if chunk.count or not plan.rules.keeps_items_in_the_queue():
        encoder.release(request)
    return "block" if move == "admit" else move


def _allocate(plan: Plan, chunk: Chunk, tables: Tables, kept_for_others: int = 0) -> bool:
    scheduler, request = plan.scheduler, chunk.request
    reserve = plan.rules.reserve(plan.layout, len(scheduler.running))
    allocator, alone = scheduler.allocator, not scheduler.running
    is_crowded = scheduler.config.reserve_full_prompt and not allocator.prompt_fits(request, tables, alone, reserve)
    if is_crowded or not (request.tables or scheduler.cache.is_ready(request)):
        plan.refused.append(request.name)
        return False
    allocator.release_behind(request)
    if not plan.fit(chunk, tables, reserve + kept_for_others):
        return False
    request.settled = plan.rules.first_step_after_load(chunk.start, request.known)
    scheduler.outside.accept(request.name, tuple(map(tuple, tables)), chunk.loaded)
    if chunk.loaded:
        plan.rules.on_load(plan.layout, request, scheduler.outside.loads[request.name])
    return True
