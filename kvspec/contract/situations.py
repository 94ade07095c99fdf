"""The situations that a run counts. A clean run says little about one that it never reached."""

from collections.abc import Collection, Iterator

from kvspec.contract.account import Span
from kvspec.contract.books import Books
from kvspec.contract.catalogue import OF_SCHEDULERS
from kvspec.contract.shadow import Shadow
from kvspec.harness.media import items_read
from kvspec.spec.features import Features
from kvspec.spec.trace import Aborted, Idle, Ignored, Paused, Record, Scheduled, Settled, WasReset, has_only_grown

SITUATIONS: dict[str, set[str]] = {
    "tokens-scheduled": set(),
    "context-read": set(),
    "finished": set(),
    "admission-by-policy": set(),
    "preemption-by-policy": set(),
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
    "past-window": {"window"},
    "window-release": {"window"},
    "past-chunk": {"chunked-local"},
    "chunked-local-release": {"chunked-local"},
    "state-read": {"mamba"},
    "block-to-zero": {"mamba"},
    "mamba-release": {"mamba", "prefix-cache"},
    "priority-jump": {"priority"},
    "abort-waiting": {"abort"},
    "abort-running": {"abort"},
    "abort-in-flight": {"abort", "async"},
    "overlapped-step": {"async"},
    "preemption-in-flight": {"async"},
    "accepted-draft": {"spec-decode"},
    "rejected-draft": {"spec-decode"},
    "start-runs-ahead": {"spec-decode", "async"},
    "admission-under-watermark": {"watermark"},
    "held-at-watermark": {"watermark"},
    "asynchronous-load": {"connector"},
    "synchronous-load": {"connector"},
    "failed-load": {"connector"},
    "late-answer": {"connector"},
    "load-on-resumption": {"connector"},
    "send": {"connector"},
    "abort-loading": {"connector", "abort"},
    "paused-with-work": {"pause"},
    "step-under-pause": {"pause"},
    "reset": {"reset"},
    "reset-preemption": {"reset"},
    "encoded-item": {"encoder"},
    "shared-item": {"encoder"},
    "encoder-eviction": {"encoder"},
    "cross-attention": {"encoder-decoder"},
    "adapter": {"lora"},
    "adapters-full": {"lora"},
    "next-turn": {"streaming"},
    "pooled": {"pooling"},
    "constrained-step": {"grammar"},
    "late-grammar": {"grammar"},
    "error": {"grammar"},
    "pipelined-step": {"pipeline"},
    "three-in-flight": {"pipeline"},
}
"""Each situation, with the features that it takes."""


_SHOWN_BY = {
    "prefix-cache": ("prefix-hit",),
    "window": ("past-window",),
    "chunked-local": ("past-chunk",),
    "mamba": ("state-read",),
    "priority": ("priority-jump",),
    "abort": ("abort-waiting", "abort-running"),
    "async": ("overlapped-step",),
    "spec-decode": ("accepted-draft", "rejected-draft"),
    "watermark": ("admission-under-watermark",),
    "connector": ("asynchronous-load", "synchronous-load", "send"),
    "pause": ("step-under-pause",),
    "reset": ("reset", "reset-preemption"),
    "encoder": ("encoded-item",),
    "encoder-decoder": ("cross-attention",),
    "lora": ("adapter",),
    "streaming": ("next-turn",),
    "pooling": ("pooled",),
    "grammar": ("constrained-step",),
    "pipeline": ("pipelined-step",),
}
_READS = {"window": "past-window", "chunked-local": "past-chunk", "mamba": "state-read"}


def exercised(property_name: str, situations: Collection[str]) -> bool:
    """Whether a run that met these situations put the property to a real test."""
    return any(name in situations for name in OF_SCHEDULERS[property_name].tested_by)


def in_play(feature: str, situations: Collection[str]) -> bool:
    """Whether the feature did anything in a run that met these situations. Turning it on is not enough."""
    return any(name in situations for name in _SHOWN_BY[feature])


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
        if account.waits_for == "load":
            yield "abort-loading"
    elif isinstance(record, Paused) and record.mode and books.pending:
        yield "paused-with-work"
    elif isinstance(record, Idle) and books.pause and books.pending:
        yield "step-under-pause"
    elif isinstance(record, WasReset):
        yield from ["reset"] * record.done + ["reset-preemption"] * bool(record.preempted)
    elif isinstance(record, Settled):
        for output in record.outputs:
            account = books.accounts[output.request]
            if output.ending in ("stop", "length"):
                yield "finished"
            if output.ending == "stop":
                yield "pooled" if books.layout.pooling else "stop-token"
            elif output.ending == "error":
                yield "error"
            if account.prompt + account.delivered + len(output.tokens) == books.layout.max_model_len:
                yield "model-length"


def step_situations(books: Books, shadow: Shadow, step: Scheduled, spans: list[Span]) -> Iterator[str]:
    """The situations of a step, before it is entered in the books."""
    if step.refused:
        yield "refused-allocation"
        if 0 < step.free <= books.layout.watermark:
            yield "held-at-watermark"
    if books.pause and books.pending:
        yield "step-under-pause"
    if spans:
        yield from _work(books, spans)
    if len(books.in_flight) >= 2:
        yield "three-in-flight"
    adapters = {span.account.request.adapter for span in spans} - {""}
    if adapters:
        yield "adapter"
        if len(adapters) == books.layout.max_adapters:
            yield "adapters-full"
    yield from _traffic(books, step)
    yield from _media(books, step, spans)
    if sum(work.count for work in step.work) == books.layout.token_budget:
        yield "full-budget"
    for name in step.preempted:
        yield "preemption"
        if books.layout.policy:
            yield "preemption-by-policy"
        if books.work_in_flight(books.accounts[name]):
            yield "preemption-in-flight"
    for span in spans:
        work = span.work
        yield from _admission(books, span) if work.admitted else _continuation(books, shadow, step, span)
        if span.end < span.account.prompt:
            yield "split-prompt"
        if work.accepted:
            yield "accepted-draft"
        if work.accepted < work.drafts:
            yield "rejected-draft"


def _work(books: Books, spans: list[Span]) -> Iterator[str]:
    layout, furthest = books.layout, max(span.start for span in spans)
    yield "tokens-scheduled"
    if books.in_flight:
        yield "pipelined-step" if layout.pipeline_stages > 1 else "overlapped-step"
    if any(span.account.request.grammar for span in spans):
        yield "constrained-step"
    for index, group in enumerate(layout.groups):
        if furthest and group.kind != "unknown":
            yield "context-read"
            if group.kind == "mamba" or group.first_read(furthest):
                yield _READS[group.kind]
        if group.needs_zeroing and any(span.work.new_blocks and span.work.new_blocks[index] for span in spans):
            yield "block-to-zero"


def _traffic(books: Books, step: Scheduled) -> Iterator[str]:
    traffic = step.traffic
    for load in traffic.loads:
        yield "synchronous-load" if load.synchronous else "asynchronous-load"
        if books.accounts[load.request].admissions:
            yield "load-on-resumption"
    yield from ("failed-load" for load in traffic.loaded if load.fails)
    yield from ["late-answer"] * len(traffic.unanswered) + ["send"] * len(traffic.sends)
    yield from ["late-grammar"] * len(traffic.compiled)


def _media(books: Books, step: Scheduled, spans: list[Span]) -> Iterator[str]:
    encoder = books.layout.encoder
    if encoder and encoder.cross:
        yield from ["cross-attention"] * len(step.encoded)
    elif encoder:
        yield from ["encoded-item"] * len(step.encoded) + ["encoder-eviction"] * len(step.dropped)
        for span in spans:
            for index in items_read(span.account.items, False, span.start, span.end):
                if span.account.items[index].start >= span.start and (span.account.name, index) not in step.encoded:
                    yield "shared-item"


def _admission(books: Books, span: Span) -> Iterator[str]:
    account = span.account
    if books.layout.watermark:
        yield "admission-under-watermark"
    if books.layout.policy and any(not other.running and other is not account for other in books.pending.values()):
        yield "admission-by-policy"
    if "turn" in account.detours:
        yield "next-turn"
    elif account.admissions:
        yield "resumption"
    if books.layout.policy != "fcfs" and any(
        not other.running and other.index < account.index and other.request.priority > account.request.priority
        for other in books.pending.values()
    ):
        yield "priority-jump"
    if span.start and books.layout.prefix_cache and not account.detours & {"load", "turn"}:
        yield "prefix-hit"
        if span.start > account.prompt:
            yield "hit-on-output"
        if books.layout.caches_states:
            yield "state-hit"
        tables = span.work.new_blocks or [access.read for access in span.work.accesses]
        if any(blocks and blocks[0] in books.holders for blocks in tables):
            yield "shared-block"


def _continuation(books: Books, shadow: Shadow, step: Scheduled, span: Span) -> Iterator[str]:
    layout, account = books.layout, span.account
    if span.work.start > span.start:
        yield "start-runs-ahead"
    held = step.holding(account.name, account.held) if account.name in step.held else ()
    for group, before, now in zip(layout.groups, account.held, held, strict=False):
        if not has_only_grown(before, now) and not set(before) <= set(now):
            yield f"{group.kind}-release"
    if layout.prefix_cache:
        for group, blocks in zip(layout.groups, span.work.new_blocks, strict=False):
            if any(shadow.slots_written(block) == group.block_size for block in blocks):
                yield "eviction"
