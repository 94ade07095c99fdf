"""`progress`, `completion` and `no-crash`: the engine keeps going, and every request gets to its end."""

from collections.abc import Iterator

from kvspec.contract.account import Account
from kvspec.contract.books import Books
from kvspec.harness.drain import EMPTY_STEPS_ALLOWED, LAPS
from kvspec.spec.finding import Place, Violation
from kvspec.spec.trace import Crashed, Drained, Scheduled


def progress(books: Books, step: Scheduled) -> Iterator[Violation]:
    """With work pending and nothing outstanding, the engine schedules a token within a few steps."""
    if books.empty_steps <= EMPTY_STEPS_ALLOWED:
        return
    layout = books.layout
    stall = f"{books.empty_steps} steps in a row schedule nothing"
    if step.refused:
        yield Violation(
            "progress",
            "never-fits",
            f"{stall}: {_describe(books.accounts[step.refused[0]])} is refused blocks with {step.free} of "
            f"{layout.pool_blocks} free ({layout.quote('max_model_len')}, {layout.quote('block_size')})",
            _in_the_way(books, step.refused[0]),
            Place(step.refused[0]),
        )
    else:
        yield Violation(
            "progress",
            "zero-tokens",
            f"{stall} although {_first_pending(books)} has work and no allocation is refused "
            f"({layout.quote('token_budget')}, {layout.quote('block_size')})",
            place=Place(next(iter(books.pending))),
        )


def no_request_is_lost(books: Books) -> Iterator[Violation]:
    """An engine is idle only when it is paused, or nothing is pending but requests that await input."""
    lost = [account for account in books.pending.values() if account.waits_for != "input"]
    if lost and not books.pause:
        message = f"the engine says that it has no work, but {_describe(lost[0])} has not ended"
        yield Violation("progress", "lost-request", message)


def completion(books: Books, drained: Drained) -> Iterator[Violation]:
    """Once arrivals stop, every accepted request finishes."""
    if books.pending and drained.end == "cycling":
        layout = books.layout
        yield Violation(
            "completion",
            "livelock",
            f"{_first_pending(books)} never finishes: the same step came {LAPS} times with nothing gained "
            f"({layout.pool_blocks} blocks, {layout.quote('token_budget')}, {layout.quote('block_size')})",
        )
    elif books.pending and drained.end == "stalled":
        message = f"{_first_pending(books)} never finishes: the engine's loop turns, but runs no tokens"
        yield Violation("completion", "stall", message)


def no_crash(crash: Crashed) -> Iterator[Violation]:
    """No legal event makes the engine raise, exit or spin."""
    yield Violation("no-crash", crash.how, crash.detail, crash.site)


def _in_the_way(books: Books, refused: str) -> str:
    """Queued requests that hold blocks, after a load or a turn, point to another cause than too small a pool."""
    parked = {name for name, account in books.pending.items() if any(account.held) and not account.running}
    return "parked" if refused in parked else "behind-parked" if parked else ""


def _describe(account: Account) -> str:
    return f"request {account.name} (prompt {account.prompt}, output {account.delivered})"


def _first_pending(books: Books) -> str:
    return _describe(next(iter(books.pending.values())))
