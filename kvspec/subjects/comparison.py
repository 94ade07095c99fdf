"""Finds the first difference between two runs of a scenario."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from kvspec.spec.arithmetic import BlockId
from kvspec.spec.layout import Layout
from kvspec.spec.trace import (
    Aborted,
    Arrived,
    BlocksByGroup,
    Crashed,
    Drained,
    Idle,
    Record,
    Run,
    Scheduled,
    Settled,
    WasReset,
)

_LIMITS = (
    "pool_blocks",
    "max_model_len",
    "token_budget",
    "max_running",
    "long_prefill_threshold",
    "steps_in_flight",
    "drafts",
    "watermark",
)


class Difference(NamedTuple):
    kind: str
    what: str
    first: str
    second: str
    records: int | None = None
    """How much of each trace it takes to see it. None is all."""
    fields: tuple[tuple[str, str, str], ...] = ()
    """All that was compared at that moment, each with both values."""


View = dict[tuple[str, str], object]
"""What is compared at one moment, by kind of difference and by subject."""


def first_difference(first: Run, second: Run) -> Difference | None:
    """Compares record by record, as far as both traces go."""
    for records, (one, other) in enumerate(zip(_views(first), _views(second), strict=False)):
        if one != other:
            return _between(one, other)._replace(records=records)
    return None


def outcome_difference(first: Run, second: Run) -> Difference | None:
    """Compares what clients get in the end. How far an aborted request got is a matter of policy."""
    aborted = {record.request for record in (*first.trace, *second.trace) if isinstance(record, Aborted)}
    one, other = _outcomes(first, aborted), _outcomes(second, aborted)
    return None if one == other else _between(one, other)


def _between(one: View, other: View) -> Difference:
    kind, what = key = next(key for key in (*one, *other) if one.get(key) != other.get(key))
    fields = tuple((each[1], _text(one.get(each)), _text(other.get(each))) for each in one | other)
    return Difference(kind, what, _text(one.get(key)), _text(other.get(key)), fields=fields)


def _text(value: object) -> str:
    if isinstance(value, Mapping):
        value = [f"{name} {each}" for name, each in sorted(value.items())]
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    return "none" if value is None else str(value)


def _outcomes(run: Run, aborted: set[str]) -> View:
    endings: View = {}
    tokens: dict[tuple[str, str], list[int]] = {}
    for record in run.trace:
        if isinstance(record, Arrived) and record.request.request not in aborted:
            endings["ending", f"the ending of {record.request.request}"] = "not ended"
        for output in record.outputs if isinstance(record, Settled) else ():
            if output.request not in aborted:
                endings["ending", f"the ending of {output.request}"] = output.ending or "not ended"
                tokens.setdefault(("output", f"the output of {output.request}"), []).extend(output.tokens)
    return {**endings, **tokens}


def _views(run: Run) -> Iterator[View]:
    layout = run.layout
    blocks = _Blocks(layout, sorted(range(len(layout.groups)), key=lambda index: _group_text(layout, index)), {})
    yield {
        ("layout", "the cache groups"): [_group_text(layout, index) for index in blocks.order],
        **{("layout", limit): getattr(layout, limit) for limit in _LIMITS},
    }
    for record in run.trace:
        if isinstance(record, Crashed):
            return
        view: View = {("timing", "what the engine does next"): _action(record)}
        if isinstance(record, Scheduled):
            view |= _step(record) | blocks.after(record)
        elif isinstance(record, WasReset):
            view["preemption", "the requests that a reset preempts"] = record.preempted
            view["reset", "the reset"] = "done" if record.done else "declined"
        elif isinstance(record, Settled):
            view["ending", "the requests that end"] = {out.request: out.ending for out in record.outputs if out.ending}
            view["output", "the tokens sent"] = {out.request: out.tokens for out in record.outputs if out.tokens}
        yield view


def _action(record: Record) -> str:
    if isinstance(record, Drained):
        return f"the drain ends {record.end}"
    return {Scheduled: "a step", Settled: "a result", Idle: "idle"}.get(type(record), "a client's event")


def _step(step: Scheduled) -> View:
    admitted = {work.request: work.start for work in step.work if work.admitted}
    return {
        ("preemption", "the requests preempted"): sorted(step.preempted),
        ("admission", "the requests admitted"): sorted(admitted),
        ("prefix-hit", "the tokens found in the cache"): admitted,
        ("token-count", "the tokens scheduled"): {work.request: f"{work.start}+{work.count}" for work in step.work},
        ("token-count", "the drafts scheduled"): {work.request: work.drafts for work in step.work if work.drafts},
        ("transfer", "the loads"): {load.request: f"{load.start} to {load.end}" for load in step.traffic.loads},
        ("transfer", "the sends"): sorted(step.traffic.sends),
        ("encoder", "the items encoded"): sorted(f"{index + 1} of {name}" for name, index in step.encoded),
        ("encoder", "the outputs dropped"): sorted(set(step.dropped)),
    }


def _group_text(layout: Layout, index: int) -> str:
    group = layout.groups[index]
    return f"{group.kind}{f'({group.span})' if group.span else ''} in blocks of {group.block_size}"


@dataclass
class _Blocks:
    """Blocks up to renaming: each gets its number from where it first appears in what requests hold now."""

    layout: Layout
    order: list[int]
    held: dict[str, BlocksByGroup]

    def after(self, step: Scheduled) -> View:
        changed = {name: step.holding(name, self.held.get(name, ())) for name in step.held}
        self.held = {name: held for name, held in (self.held | changed).items() if any(held)}
        numbers: dict[BlockId, int] = dict.fromkeys(self.layout.reserved, 0)

        def renamed(tables: BlocksByGroup) -> list[list[int]]:
            ordered = [tables[index] for index in self.order] if tables else [()] * len(self.order)
            return [[numbers.setdefault(block, len(numbers)) for block in table] for table in ordered]

        attention = [index for index in self.order if self.layout.groups[index].kind != "mamba"]
        zeroed = {block for held in self.held.values() for index in attention for block in held[index]} & {*step.zeroed}
        sent = {work.request: work.new_blocks for work in step.work}
        return {
            ("blocks", "the blocks held"): {name: renamed(self.held[name]) for name in sorted(self.held)},
            ("blocks", "the blocks sent to the worker"): {name: renamed(sent[name]) for name in sorted(sent)},
            ("blocks", "the free blocks"): step.free,
            ("zeroing", "the held attention blocks that are zeroed"): sorted(map(numbers.__getitem__, zeroed)),
        }
