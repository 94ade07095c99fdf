"""Which columns of a request's block table a step reads and writes, for each kind of cache group."""

from collections.abc import Iterable
from dataclasses import dataclass

from kvspec.contract.account import Span
from kvspec.spec.arithmetic import BlockId, Column, Position, blocks_for, round_down, state_column
from kvspec.spec.layout import GroupLayout, Layout

Touched = list[tuple[list[BlockId], Iterable[Column]]]
"""What a step reads or writes: block tables, each with some of its columns."""


def blocks_in(*steps: Touched) -> set[BlockId]:
    return {
        table[column] for touched in steps for table, columns in touched for column in columns if column < len(table)
    }


def attention_columns(group: GroupLayout, span: Span) -> range:
    return range(group.first_read(span.start) // group.block_size, blocks_for(span.end, group.block_size))


def drafter_columns(layout: Layout, group: GroupLayout, span: Span) -> range:
    """After a step that samples, the drafter writes the KV of all its drafts but the last."""
    if not group.has_drafter or span.certain_end < span.account.prompt:
        return range(0)
    end = min(span.kept_end + layout.lookahead - 1, layout.max_model_len)
    return range(span.kept_end // group.block_size, blocks_for(end, group.block_size))


@dataclass(frozen=True)
class StateAccess:
    """A Mamba step reads one state, then writes one for its certain tokens and one more for each draft."""

    source: Column | None
    writes: dict[Column, Position | None]
    """The number of tokens behind each state that is left. None marks the state after a rejected draft."""
    result: Column
    """Where the request's next step finds its state."""


def state_access(group: GroupLayout, span: Span, last_result: Column) -> StateAccess:
    block = group.block_size
    source = state_column(span.start, block) if span.work.admitted or span.has_rewound else last_result
    running = state_column(span.end, block)
    writes: dict[Column, Position | None] = {
        running + draft: span.certain_end + draft if draft <= span.work.accepted else None
        for draft in range(span.work.drafts + 1)
    }
    # When accepted drafts carry the request over a block edge, the worker saves the state at that edge.
    edge = round_down(span.kept_end, block)
    if edge >= span.certain_end:
        writes[state_column(edge, block)] = edge
    return StateAccess(source if span.start else None, writes, running + span.work.accepted)
