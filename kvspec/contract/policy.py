"""`fairness`, `no-thrash` and `watermark`. They are judged only where the Layout declares a policy or a reserve."""

from collections.abc import Iterator
from itertools import chain

from kvspec.contract.account import Account
from kvspec.contract.books import Books
from kvspec.spec.arithmetic import leaves_watermark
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
    """A running request that waits for nothing gets tokens, unless the budget is used up or the pool has run out."""
    layout, served = books.layout, {work.request for work in step.work}
    tokens = sum(work.count for work in step.work) + layout.draft_slots * layout.max_running
    if not step.preempted or not served.issuperset(step.refused) or tokens >= layout.token_budget:
        return
    for account in books.pending.values():
        if account.running and account.name not in served.union(step.preempted) and _can_go_on(books, account):
            message = f"request {account.name} is passed over in a step with {tokens} tokens that preempts another"
            yield Violation("fairness", "passed-over", message)


def no_thrash(books: Books, step: Scheduled) -> Iterator[Violation]:
    """Each preemption answers an allocation that was refused. One that frees nothing is not followed by another."""
    if len(step.preempted) > len(step.refused):
        message = f"a step preempts {', '.join(step.preempted)} after {len(step.refused)} refused allocations"
        yield Violation("no-thrash", "needless-preemption", message)
    held = {name: set(chain.from_iterable(books.accounts[name].held)) for name in step.preempted}
    futile = [name for name, blocks in held.items() if blocks and blocks.issubset(step.retained)]
    if len(futile) > 1 and len(set(step.refused)) == 1:
        message = f"a step preempts {', '.join(futile)} for {step.refused[0]}, though none of them frees a block yet"
        yield Violation("no-thrash", "futile-preemption", message)


def watermark(books: Books, step: Scheduled) -> Iterator[Violation]:
    """An admission leaves the declared reserve free."""
    layout, admitted = books.layout, [work.request for work in step.work if work.admitted]
    if not admitted or leaves_watermark(0, step.free, layout.watermark):
        return
    running = {name for name, account in books.pending.items() if account.running}.difference(step.preempted)
    is_alone = len(running.union(admitted)) == 1
    if not (is_alone and layout.watermark_spares_first):
        message = (
            f"admitting request {admitted[-1]} leaves {step.free} of {layout.pool_blocks} blocks free, "
            f"under the watermark of {layout.watermark}"
        )
        yield Violation("watermark", "reserve-alone" if is_alone else "reserve", message)


def _goes_before(one: Account, other: Account, policy: Policy) -> bool:
    if policy == "priority":
        return (one.request.priority, one.arrival) < (other.request.priority, other.arrival)
    # Preempted requests return to the head of the queue, in no declared order among themselves.
    return one.index < other.index and not other.admissions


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
