"""`fairness`, `no-thrash` and `watermark`. They are judged only where the Layout declares a policy or a reserve."""

from collections.abc import Iterator
from itertools import chain

from kvspec.contract.account import Account
from kvspec.contract.books import Books
from kvspec.spec.arithmetic import BlockId, Blocks, blocks_for, leaves_watermark
from kvspec.spec.finding import Violation
from kvspec.spec.layout import Policy
from kvspec.spec.trace import Scheduled


def fairness(books: Books, step: Scheduled, policy: Policy) -> Iterator[Violation]:
    """Of two queued requests that wait for nothing, the later in the declared order is not admitted first."""
    admitted = [books.accounts[work.request] for work in step.work if work.admitted]
    if not admitted or books.pause:
        return
    served = {work.request for work in step.work}.union(load.request for load in step.traffic.loads)
    for waiting in books.pending.values():
        if waiting.running or waiting.name in served or _may_be_skipped(books, step, waiting):
            continue
        for account in admitted:
            if _goes_before(waiting, account, policy) and _share_a_queue(waiting, account):
                message = f"request {account.name} is admitted ahead of {waiting.name}, against {policy} order"
                yield Violation("fairness", "overtaken", message)


def no_turn_is_lost(books: Books, step: Scheduled) -> Iterator[Violation]:
    """Once a preemption has made room, a running request that waits for nothing gets tokens as others do."""
    layout, served = books.layout, {work.request for work in step.work}
    if not step.preempted or not step.refused or not served.issuperset(step.refused):
        return
    tokens = sum(work.count for work in step.work) + layout.draft_slots * layout.max_running
    if tokens >= layout.token_budget or len(served) >= layout.max_running:
        return
    # A scheduler may keep prefills and decodes in separate steps.
    phases = {books.accounts[name].is_prefilling for name in served}
    for account in books.pending.values():
        is_left_out = account.running and account.name not in served and account.name not in step.preempted
        if is_left_out and account.is_prefilling in phases and _can_go_on(books, account):
            message = f"request {account.name} is passed over in a step with {tokens} tokens that preempts another"
            yield Violation("fairness", "passed-over", message)


def no_thrash(books: Books, step: Scheduled) -> Iterator[Violation]:
    """A preemption makes room that was lacking, or has another reason. It stops once there is room enough."""
    victims = [name for name in step.preempted if not _has_other_reason(books, step, books.accounts[name])]
    freed = {name: _held_alone(books, books.accounts[name]) for name in victims}
    if len(victims) > len(step.refused):
        # One refusal can take several victims. They were too many if the step could have spared any one of them.
        is_served = {work.request for work in step.work}.issuperset(step.refused)
        spare = step.free - books.layout.watermark
        if not step.refused or (is_served and spare >= max(map(len, freed.values()))):
            message = f"a step preempts {', '.join(victims)} after {len(step.refused)} refused allocations"
            yield Violation("no-thrash", "needless-preemption", message)
    deferred = {name: len(blocks) for name, blocks in freed.items() if blocks and blocks.issubset(step.retained)}
    if deferred and len(set(step.refused)) == 1:
        all_but_the_largest = sum(deferred.values()) - max(deferred.values())
        if all_but_the_largest >= _most_needed(books, books.accounts[step.refused[0]]):
            names = ", ".join(deferred)
            message = f"a step preempts {names} for {step.refused[0]}, though none of them frees a block yet"
            yield Violation("no-thrash", "futile-preemption", message)


def watermark(books: Books, step: Scheduled) -> Iterator[Violation]:
    """An admission that takes blocks leaves the declared reserve free. Running requests may grow into it."""
    layout, admitted = books.layout, [work.request for work in step.work if work.admitted]
    if not admitted or step.free >= layout.watermark:
        return
    gained = {name: _gained(books.accounts[name], step) for name in step.held}
    taken = sum(gained.get(name, 0) for name in admitted)
    # The admissions may have come first in the step, before anything else was allocated.
    if not taken or leaves_watermark(taken, step.free + sum(gained.values()), layout.watermark):
        return
    running = {name for name, account in books.pending.items() if account.running}.difference(step.preempted)
    is_alone = len(running.union(admitted)) == 1
    if not (is_alone and layout.watermark_spares_first):
        message = (
            f"admitting request {admitted[-1]} leaves {step.free} of {layout.pool_blocks} blocks free, "
            f"under the watermark of {layout.watermark}"
        )
        yield Violation("watermark", "reserve-alone" if is_alone else "reserve", message)


def _gained(account: Account, step: Scheduled) -> Blocks:
    return len(set(chain(*step.holding(account.name, account.held))).difference(*account.held))


def _held_alone(books: Books, account: Account) -> set[BlockId]:
    return {block for block in chain(*account.held) if books.holders[block] == 1}


def _most_needed(books: Books, account: Account) -> Blocks:
    """No fewer than the new blocks that its next step can take."""
    layout = books.layout
    wanted = account.known - account.computed + layout.steps_in_flight * layout.drafts
    tokens = max(1, min(wanted, layout.token_budget)) + layout.lookahead
    states = sum(layout.drafts for group in layout.groups if group.kind == "mamba")
    return states + sum(blocks_for(tokens, group.block_size) for group in layout.groups)


def _has_other_reason(books: Books, step: Scheduled, victim: Account) -> bool:
    """Its KV came from a failed load, it takes up the encoder cache, or a more urgent request gets its place."""
    admitted = (books.accounts[work.request].request for work in step.work if work.admitted)
    return (
        victim.has_bad_kv
        or any(item.start < victim.computed < item.end for item in victim.items)
        or (books.layout.policy == "priority" and any(each.priority < victim.request.priority for each in admitted))
    )


def _goes_before(one: Account, other: Account, policy: Policy) -> bool:
    if policy == "priority" and one.request.priority != other.request.priority:
        return one.request.priority < other.request.priority
    # A preempted request may return to the head of its queue.
    if other.admissions:
        return False
    return one.arrival < other.arrival if policy == "priority" else one.index < other.index


def _share_a_queue(one: Account, other: Account) -> bool:
    """Requests that were set aside may be served first. Those set aside for a load keep their order."""
    if other.detours:
        return one.detours == other.detours == {"load"} and one.load_number < other.load_number
    return not (other.request.adapter and one.admissions)


def _may_be_skipped(books: Books, step: Scheduled, account: Account) -> bool:
    """A streaming request has no declared place, and one with media may lack room in the encoder."""
    return bool(
        account.waits_for
        or account.name in step.traffic.unanswered
        or account.request.streaming
        or account.items
        or books.work_in_flight(account)
        or _lacks_an_adapter_slot(books, step, account)
    )


def _lacks_an_adapter_slot(books: Books, step: Scheduled, account: Account) -> bool:
    if not account.request.adapter:
        return False
    scheduled = {books.accounts[work.request].request.adapter for work in step.work} - {""}
    running = {each.request.adapter for each in books.pending.values() if each.running} - {""}
    return any(
        account.request.adapter not in adapters and len(adapters) >= books.layout.max_adapters
        for adapters in (scheduled, scheduled | running)
    )


def _can_go_on(books: Books, account: Account) -> bool:
    """Only if nothing could hold it back: no alignment, no media ahead, and no step in flight that it has to await."""
    layout = books.layout
    if any(item.end > account.computed for item in account.items) or account.may_rewind:
        return False
    if account.computed < account.prompt + account.delivered - 1:
        return not layout.caches_states and not layout.whole_prompts
    if account.request.streaming and layout.has_states:
        return False
    ahead = len(books.work_in_flight(account)) * (1 + layout.drafts)
    last = min(account.prompt + account.turn.max_tokens, layout.max_model_len)
    return not ahead or (
        layout.pipeline_stages == 1 and not layout.pooling and account.prompt + account.delivered + ahead < last
    )
