"""The reference's rules for the prefix cache: what enters it, what is hit, and what is evicted first."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from kvspec.reference.request import Chunk, Request
from kvspec.spec.arithmetic import BlockId, Blocks, Column, Position, Tokens, state_column
from kvspec.spec.layout import GroupLayout, Layout

Chats = Mapping[Hashable, object]
"""What a rule remembers of the Mamba states that finished requests have left."""


class StatesLeft(NamedTuple):
    """The cache keys of a finished request's Mamba states."""

    hit: Hashable | None
    fork: Hashable | None
    last: Hashable | None


def cache_key(layout: Layout, request: Request, end: Position) -> Hashable:
    """A cached block is known by its salt, its adapter, and the whole prefix up to its end, with the media in that."""
    return request.asked.salt, request.asked.adapter, prefix_key(request, end)


def prefix_key(request: Request, end: Position) -> Hashable:
    return request.text.marks[end], *(item for item in request.items if item.start < end)


def key_overhang(layout: Layout) -> Tokens:
    """A key covers no token past its block."""
    return 0


def spare_hits(layout: Layout, group: GroupLayout) -> Blocks:
    """A hit takes every block that it finds."""
    return 0


def may_hit_state(is_planned_in_this_step: bool) -> bool:
    """A request waits a step for a Mamba state that the same step computes."""
    return not is_planned_in_this_step


def published_when_planned(chunk: Chunk) -> Position:
    """Nothing is cached before its step has settled, since a plan can still be taken back."""
    return 0


def published_when_settled(layout: Layout, request: Request) -> Position:
    """What a step has computed is cached when it settles."""
    return request.settled


def worth_caching(group: GroupLayout, chunk: Chunk, column: Column) -> bool:
    """Every attention block is cached. A step saves a Mamba state at its last edge, unless its drafts begin later."""
    if group.kind != "mamba":
        return True
    last_edge = chunk.request.settled // group.block_size - 1
    return column == last_edge and column >= state_column(chunk.certain_end, group.block_size)


def parting_state(group: GroupLayout, request: Request) -> Column | None:
    """A request that leaves has nothing more to cache."""
    return None


def blocks_to_return(held: Sequence[BlockId], aborted: bool) -> Sequence[BlockId]:
    """A request that leaves returns all its blocks, last first, so that prefixes stay cached longest."""
    return held[::-1]


def stays_warm(is_cached: bool) -> bool:
    """The block that has been free longest is taken first, cached or not."""
    return True


def superseded_state(
    turns: Chats, turn: StatesLeft, capacity: Blocks, is_cached: Callable[[Hashable], bool]
) -> tuple[Chats, Hashable | None]:
    """No cached state is evicted ahead of its turn."""
    return turns, None
