"""`fairness` and `no-thrash`. They are judged only where the Layout declares a policy."""

from collections.abc import Iterator

from kvspec.contract.books import Account, Books
from kvspec.spec.finding import Violation
from kvspec.spec.layout import Policy
from kvspec.spec.trace import Scheduled


def fairness(books: Books, step: Scheduled, policy: Policy) -> Iterator[Violation]:
    """Of two queued requests that wait for nothing, the later in the declared order is not admitted first."""
    admitted = [books.accounts[work.request] for work in step.work if work.admitted]
    if not admitted:
        return
    in_step = {work.request for work in step.work}
    for waiting in books.pending.values():
        if waiting.running or waiting.name in in_step or books.work_in_flight(waiting):
            continue
        for account in admitted:
            if _goes_before(waiting, account, policy):
                message = f"request {account.name} is admitted ahead of {waiting.name}, against {policy} order"
                yield Violation("fairness", "overtaken", message)


def no_thrash(step: Scheduled) -> Iterator[Violation]:
    """Each preemption answers an allocation that was refused."""
    if len(step.preempted) > len(step.refused):
        message = f"a step preempts {', '.join(step.preempted)} after {len(step.refused)} refused allocations"
        yield Violation("no-thrash", "needless-preemption", message)


def _goes_before(one: Account, other: Account, policy: Policy) -> bool:
    if policy == "priority":
        return (one.request.priority, one.arrival) < (other.request.priority, other.arrival)
    # Preempted requests return to the head of the queue, in no declared order among themselves.
    return one.index < other.index and not other.admissions
