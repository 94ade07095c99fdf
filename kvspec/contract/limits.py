"""`step-limits`: each step is one that the worker can run."""

from collections.abc import Iterator

from kvspec.contract.account import Span
from kvspec.contract.books import Books
from kvspec.spec.finding import Violation
from kvspec.spec.layout import Layout
from kvspec.spec.trace import Scheduled, Work


def batch_limits(books: Books, step: Scheduled) -> Iterator[Violation]:
    """A step keeps the token budget, with the drafter's share, and the limits on running requests and adapters."""
    layout = books.layout
    counted = (work for work in step.work if layout.budget_counts_decodes or not _is_decode(books, work))
    tokens = sum(work.count + layout.draft_slots for work in counted)
    if tokens > layout.token_budget:
        message = f"a step takes {tokens} tokens, over {layout.quote('token_budget')}"
        yield Violation("step-limits", "budget", message)
    # A request whose last step is in flight may already have given up its place.
    leaving = {work.request for earlier in books.in_flight for work in earlier.work}.union(
        step.preempted, step.released
    )
    # So has one that is handed back to its client, who hears of that only once the step has settled.
    leaving.update(name for name, account in books.pending.items() if layout.returns_victims and not account.held)
    staying = {name for name, account in books.pending.items() if account.running} - leaving
    running = len(step.work if layout.caps_batches_only else staying.union(work.request for work in step.work))
    if running > layout.max_running:
        message = f"{running} requests run at once, over {layout.quote('max_running')}"
        yield Violation("step-limits", "running", message)
    seated = {name for name, account in books.pending.items() if account.keeps_a_seat}
    seated.difference_update(step.unseated, (work.request for work in step.work))
    if seated and running + len(seated) > layout.max_running:
        message = f"the worker has no place left: it never heard that a reset preempted {', '.join(sorted(seated))}"
        yield Violation("step-limits", "seats", f"{message} ({layout.quote('max_running')})")
    adapters = {books.accounts[work.request].request.adapter for work in step.work} - {""}
    if len(adapters) > layout.max_adapters:
        message = f"a step has {len(adapters)} adapters, over {layout.quote('max_adapters')}"
        yield Violation("step-limits", "adapters", message)


def _is_decode(books: Books, work: Work) -> bool:
    account = books.accounts[work.request]
    return not work.admitted and work.count == 1 and account.computed >= account.prompt


def request_limits(layout: Layout, span: Span) -> Iterator[Violation]:
    """A request gets at least one token that is no draft, within the model length, and whole if it must."""
    name, work = span.account.name, span.work
    if work.count <= 0:
        yield Violation("step-limits", "no-tokens", f"request {name} is in a step with {work.count} tokens")
    if work.drafts and (work.drafts >= work.count or work.drafts > layout.drafts):
        message = f"request {name} has {work.drafts} drafts in {work.count} tokens ({layout.quote('drafts')})"
        yield Violation("step-limits", "drafts", message)
    if span.end > layout.max_model_len:
        yield Violation("step-limits", "model-length", f"{span} passes {layout.quote('max_model_len')}")
    if span.end >= layout.max_model_len and work.drafts:
        message = f"{span} has drafts up to {layout.quote('max_model_len')}, and no room for the token after them"
        yield Violation("step-limits", "no-room-to-sample", message)
    prompt = span.account.prompt
    if layout.whole_prompts and span.end < prompt and work.admitted:
        message = f"{span} gets only part of its {prompt}-token prompt, although chunked prefill is off"
        yield Violation("step-limits", "split-prompt", message)
