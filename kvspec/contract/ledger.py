"""`ledger`: positions move for a reason, and each client gets its whole output, once."""

from collections.abc import Iterator
from itertools import islice

from kvspec.contract.account import Account, Span
from kvspec.contract.books import Books
from kvspec.spec.finding import Violation
from kvspec.spec.trace import Ending, Output, Scheduled, Settled


def requests_are_live(books: Books, step: Scheduled) -> Iterator[Violation]:
    """A step names only requests that arrived, and gives tokens only to open ones that the worker knows."""
    for name in (*step.preempted, *step.released, *step.refused, *step.held):
        if name not in books.accounts:
            yield Violation("ledger", "unknown-request", f"a step names {name}, which never arrived")
    for work in step.work:
        if work.request not in books.pending:
            yield Violation("ledger", "not-open", f"request {work.request} gets tokens but is not open")
        elif not work.described or work.request in step.released:
            message = f"request {work.request} gets tokens, but the worker does not have its state"
            yield Violation("ledger", "undescribed", message)


def positions(books: Books, step: Scheduled, span: Span) -> Iterator[Violation]:
    """A start jumps only by a hit or a load, and falls back only by preemption, rejected drafts or a failed load."""
    account, work = span.account, span.work
    running = account.running and account.name not in step.preempted
    if work.admitted and running:
        yield Violation("ledger", "restart", f"{span} starts afresh without having been preempted")
    elif not work.admitted and not running:
        yield Violation("ledger", "not-admitted", f"{span} runs without having been admitted")
    elif work.admitted and work.start and not _may_skip(books, step, account):
        yield Violation("ledger", "start", f"{span} skips its first tokens with prefix caching off")
    rejected = sum(earlier.drafts - earlier.accepted for earlier in books.work_in_flight(account))
    if not span.start <= work.start <= span.start + rejected:
        message = f"request {account.name} is told to start at {work.start}, but has computed {span.start}"
        yield Violation("ledger", "start", message)
    if span.is_void:
        return
    if span.certain_end > account.known:
        yield Violation("ledger", "unknown-token", f"{span} passes its {account.known} known tokens")
    elif work.drafts and span.certain_end < account.prompt + account.delivered:
        yield Violation("ledger", "early-drafts", f"{span} has drafts in place of known tokens")


def _may_skip(books: Books, step: Scheduled, account: Account) -> bool:
    layout = books.layout
    return bool(layout.prefix_cache or account.detours or step.traffic.loads or (layout.swaps and account.admissions))


def outputs(books: Books, settled: Settled) -> Iterator[Violation]:
    """Output is the fake model's continuation, and it ends exactly where a declared limit says."""
    for output in settled.outputs:
        account = books.pending.get(output.request)
        if account is not None and output.tokens and settled.ends_step and account.name in books.spoilage.requests[0]:
            message = f"request {account.name} is sent tokens that were computed from the blocks of a failed load"
            yield Violation("kv-content", "failed-load", message)
        elif account is not None:
            yield from _check_output(books, account, output)
        elif output.tokens or output.ending != "other" or output.request not in books.accounts:
            yield Violation("ledger", "output-after-end", f"request {output.request} has output after its end")


def worker_is_told(books: Books) -> Iterator[Violation]:
    """By the time the engine is idle, the worker has been told of every ending."""
    for account in books.accounts.values():
        if account.ended and account.worker_remembers:
            yield Violation("ledger", "worker-not-told", f"the worker never hears that {account.name} ended")


def _may_end_early(books: Books, account: Account, output: Output) -> bool:
    ending, sent = output.ending, len(output.tokens)
    if ending == "returned":
        return books.layout.returns_victims
    if ending == "other":
        return account.is_aborted
    sure = books.layout.sure_length
    if sure is not None and ending in ("error", "length") and account.prompt + account.turn.max_tokens > sure:
        return ending == "error" or account.prompt + account.delivered + sent >= sure
    spoilage = books.spoilage
    has_failed = any(account.name in names for names in (*islice(spoilage.failures, 1), *spoilage.requests))
    return ending == "error" and (account.may_fail or (has_failed and books.layout.load_failure == "fail"))


def _check_output(books: Books, account: Account, output: Output) -> Iterator[Violation]:
    is_early = _may_end_early(books, account, output)
    if is_early and not output.tokens:
        return
    turn, first = account.turn, account.prompt + account.delivered
    limit = min(account.prompt + turn.max_tokens, books.layout.max_model_len)
    due = account.text.tokens[first : min(first + len(output.tokens), limit, account.known)]
    endings: set[Ending | None] = set()
    if books.layout.pooling:
        ends = (work.start + work.count for work in books.in_flight[0].work if work.request == account.name)
        endings.add("stop" if account.prompt in ends else None)
    elif turn.stop_token in due:
        del due[due.index(turn.stop_token) + 1 :]
        endings.add("stop")
    if (due or "stop" in endings) and first + len(due) == limit:
        endings.add("length")
    at = f"request {account.name} at position {first}"
    if output.tokens != due:
        yield Violation("ledger", "output", f"{at} is sent the tokens {output.tokens}, where {due} are due")
    elif output.ending not in (endings or {None}) and not is_early:
        wanted = " or ".join(sorted(map(str, endings))) or "none"
        message = f"{at} has the ending {output.ending or 'none'} after {len(due)} tokens; {wanted} is due"
        yield Violation("ledger", "ending", message)
