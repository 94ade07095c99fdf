"""The situations that a run counts. A clean run says little about one that it never reached."""

from collections.abc import Iterator

from kvspec.contract.books import Books, Span
from kvspec.contract.shadow import Shadow
from kvspec.spec.features import Features
from kvspec.spec.trace import Aborted, Ignored, Record, Scheduled, Settled

SITUATIONS: dict[str, set[str]] = {
    "split-prompt": set(),
    "full-budget": set(),
    "refused-allocation": set(),
    "preemption": set(),
    "resumption": set(),
    "stop-token": set(),
    "model-length": set(),
    "ignored-event": set(),
    "prefix-hit": {"prefix-cache"},
    "hit-on-output": {"prefix-cache"},
    "shared-block": {"prefix-cache"},
    "eviction": {"prefix-cache"},
    "state-hit": {"prefix-cache", "mamba"},
    "window-release": {"window"},
    "chunked-local-release": {"chunked-local"},
    "mamba-release": {"mamba", "prefix-cache"},
    "priority-jump": {"priority"},
    "abort-waiting": {"abort"},
    "abort-running": {"abort"},
    "abort-in-flight": {"abort", "async"},
    "preemption-in-flight": {"async"},
    "accepted-draft": {"spec-decode"},
    "rejected-draft": {"spec-decode"},
    "start-runs-ahead": {"spec-decode", "async"},
}
"""Each situation, with the features that it takes."""


def reachable_with(features: Features) -> list[str]:
    return [name for name, needed in SITUATIONS.items() if needed <= features]


def situations(books: Books, record: Record) -> Iterator[str]:
    """The situations of any record but a step, before it is entered in the books."""
    if isinstance(record, Ignored):
        yield "ignored-event"
    elif isinstance(record, Aborted):
        account = books.accounts[record.request]
        yield "abort-running" if account.running else "abort-waiting"
        if books.work_in_flight(account):
            yield "abort-in-flight"
    elif isinstance(record, Settled):
        for output in record.outputs:
            account = books.accounts[output.request]
            if output.ending == "stop":
                yield "stop-token"
            if account.request.prompt_length + account.delivered + len(output.tokens) == books.layout.max_model_len:
                yield "model-length"


def step_situations(books: Books, shadow: Shadow, step: Scheduled, spans: list[Span]) -> Iterator[str]:
    """The situations of a step, before it is entered in the books."""
    if step.refused:
        yield "refused-allocation"
    if sum(work.count for work in step.work) == books.layout.token_budget:
        yield "full-budget"
    for name in step.preempted:
        yield "preemption"
        if books.work_in_flight(books.accounts[name]):
            yield "preemption-in-flight"
    for span in spans:
        work = span.work
        yield from _admission(books, span) if work.admitted else _continuation(books, shadow, step, span)
        if span.end < span.account.request.prompt_length:
            yield "split-prompt"
        if work.accepted:
            yield "accepted-draft"
        if work.accepted < work.drafts:
            yield "rejected-draft"


def _admission(books: Books, span: Span) -> Iterator[str]:
    account = span.account
    if account.admissions:
        yield "resumption"
    if any(
        not other.running and other.index < account.index and other.request.priority > account.request.priority
        for other in books.pending.values()
    ):
        yield "priority-jump"
    if span.start:
        yield "prefix-hit"
        if span.start > account.request.prompt_length:
            yield "hit-on-output"
        if books.layout.caches_states:
            yield "state-hit"
        if any(blocks and blocks[0] in books.holders for blocks in span.work.new_blocks):
            yield "shared-block"


def _continuation(books: Books, shadow: Shadow, step: Scheduled, span: Span) -> Iterator[str]:
    layout, account = books.layout, span.account
    if span.work.start > span.start:
        yield "start-runs-ahead"
    for group, before, now in zip(layout.groups, account.held, step.held.get(account.name, ()), strict=False):
        if not set(before) <= set(now):
            yield f"{group.kind}-release"
    if layout.prefix_cache:
        for group, blocks in zip(layout.groups, span.work.new_blocks, strict=False):
            if any(shadow.slots_written(block) == group.block_size for block in blocks):
                yield "eviction"
