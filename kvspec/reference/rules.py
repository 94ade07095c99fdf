"""The reference's decisions, each a pure function. A twin or a profile replaces some of them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from kvspec.reference import sizing
from kvspec.reference.request import Rank
from kvspec.reference.sizing import Ask
from kvspec.spec.arithmetic import BlockId, Blocks, Column, Position, Tokens
from kvspec.spec.chunks import chunk_size
from kvspec.spec.fake_model import Text
from kvspec.spec.layout import GroupLayout, Layout
from kvspec.spec.scenario import Add
from kvspec.spec.trace import Ending


def order(rank: Rank, by_priority: bool) -> tuple[int, ...]:
    """The order of admission, lowest first."""
    return rank if by_priority else (rank.number,)


def victim(running: Sequence[Rank], by_priority: bool) -> Rank:
    """Preempt the last in the order. The order is total, so the first is never preempted for another."""
    return max(running, key=lambda rank: order(rank, by_priority))


def must_make_room(refused: bool, free: Blocks) -> bool:
    """Preempt only when an allocation was refused."""
    return refused


def adjust(layout: Layout) -> Layout:
    """The config is taken as it is."""
    return layout


def blocks_to_return(held: Sequence[BlockId], aborted: bool) -> Sequence[BlockId]:
    """A request that leaves returns all its blocks, last first, so that prefixes stay cached longest."""
    return held[::-1]


def cache_key(text: Text, salt: str, end: Position) -> Hashable:
    """A cached block is known by its salt and by the whole prefix up to its end."""
    return salt, text.marks[end]


def ending(asked: Add, token: int, length: Tokens, max_model_len: Tokens) -> Ending | None:
    """Whether a request ends with `token`, which brings it to `length` tokens."""
    if token == asked.stop_token:
        return "stop"
    last = sizing.last_length(asked.prompt_length, asked.max_tokens, max_model_len)
    return "length" if length >= last else None


@dataclass(frozen=True)
class Rules:
    adjust: Callable[[Layout], Layout] = adjust
    limits_refusal: Callable[[Layout], str | None] = sizing.limits_refusal
    least_pool: Callable[[Layout], Blocks] = sizing.least_pool
    least_chunk: Callable[[Layout], Tokens] = sizing.least_chunk
    budget_left: Callable[[Layout, Tokens, int], Tokens] = sizing.budget_left
    threshold: Callable[[Layout, bool], Tokens] = sizing.threshold
    chunk_size: Callable[[Tokens, Position, Tokens, Tokens, Tokens], Tokens] = chunk_size
    may_start: Callable[[Layout, Ask, Tokens], bool] = sizing.may_start
    align: Callable[[Layout, Ask, Tokens], Tokens] = sizing.align
    lookahead: Callable[[Layout, GroupLayout, bool], Tokens] = sizing.lookahead
    first_kept_column: Callable[[GroupLayout, Position], Column] = sizing.first_kept_column
    order: Callable[[Rank, bool], tuple[object, ...]] = order
    victim: Callable[[Sequence[Rank], bool], Rank] = victim
    must_make_room: Callable[[bool, Blocks], bool] = must_make_room
    blocks_to_return: Callable[[Sequence[BlockId], bool], Sequence[BlockId]] = blocks_to_return
    cache_key: Callable[[Text, str, Position], Hashable] = cache_key
    ending: Callable[[Add, int, Tokens, Tokens], Ending | None] = ending
    waits_when_alone: bool = True
    """A request that is alone and refused waits for its step in flight, and does not preempt itself."""
    validates_override: bool = True
    """Start-up checks the pool that is in effect, not the memory on offer."""

    def count(self, layout: Layout, ask: Ask) -> Tokens:
        """The tokens that a request gets, if its blocks fit."""
        budget = self.budget_left(layout, ask.tokens_taken, ask.requests_taken)
        if ask.admitted and not self.may_start(layout, ask, budget):
            return 0
        limit = self.threshold(layout, ask.alone)
        count = max(0, self.chunk_size(ask.wanted, ask.start, budget, limit, layout.max_model_len))
        if layout.caches_states and not layout.whole_prompts:
            return self.align(layout, ask, count)
        return count


SOUND = Rules()
