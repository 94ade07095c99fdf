"""`pause`: a paused engine schedules only what its state allows."""

from collections.abc import Iterator

from kvspec.contract.account import Account
from kvspec.contract.books import Books
from kvspec.spec.finding import Violation
from kvspec.spec.trace import Scheduled


def step_is_allowed(books: Books, step: Scheduled) -> Iterator[Violation]:
    """Under "keep" a step is empty. Under "wait" it serves only requests that have started, preempted or not."""
    names = [work.request for work in step.work] + [load.request for load in step.traffic.loads]
    for account in map(books.accounts.__getitem__, names if books.pause else ()):
        if books.pause == "keep" or not (account.admissions or "load" in account.detours):
            message = f"request {account.name} is scheduled although the engine is paused in the mode {books.pause}"
            yield Violation("pause", "scheduled", message)


def wait_is_over(books: Books) -> Iterator[Violation]:
    """Under "wait", an engine is idle only when no request that has started is left with its blocks."""
    if books.pause == "wait" and (account := next(filter(_is_under_way, books.pending.values()), None)):
        message = f"a pause that waits for requests is over, but {account.name} has started and still holds blocks"
        yield Violation("pause", "over-early", message)


def _is_under_way(account: Account) -> bool:
    return account.running or ("load" in account.detours and any(account.held))
