"""The reference's decisions, each a pure function. A twin or a profile replaces some of them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from kvspec.reference import caching, ordering, sizing
from kvspec.reference.caching import Turn, Turns
from kvspec.reference.request import Chunk, Rank, Request
from kvspec.reference.sizing import Ask
from kvspec.spec.arithmetic import BlockId, Blocks, Column, Position, Tokens
from kvspec.spec.chunks import chunk_size
from kvspec.spec.config import Config
from kvspec.spec.fake_model import Text
from kvspec.spec.layout import GroupLayout, Layout
from kvspec.spec.scenario import Add
from kvspec.spec.trace import Ending


def lacking(config: Config) -> str | None:
    """Every knob is there."""
    return None


def adjust(config: Config, layout: Layout) -> Layout:
    """The config is taken as it is."""
    return layout


def pool_to_check(config: Config, layout: Layout) -> Blocks:
    """Start-up checks the pool that is in effect, not the memory on offer."""
    return layout.pool_blocks


def assertions(layout: Layout, chunk: Chunk) -> None:
    """Nothing is asserted of a chunk."""


def ending(asked: Add, token: int, length: Tokens, max_model_len: Tokens) -> Ending | None:
    """A request ends with its stop token, at `max_tokens`, or at the model length."""
    if token == asked.stop_token:
        return "stop"
    last = sizing.last_length(asked.prompt_length, asked.max_tokens, max_model_len)
    return "length" if length >= last else None


@dataclass(frozen=True)
class Rules:
    # Start-up
    lacking: Callable[[Config], str | None] = lacking
    adjust: Callable[[Config, Layout], Layout] = adjust
    limits_refusal: Callable[[Layout], str | None] = sizing.limits_refusal
    least_pool: Callable[[Layout], Blocks] = sizing.least_pool
    pool_to_check: Callable[[Config, Layout], Blocks] = pool_to_check
    # Chunks
    least_chunk: Callable[[Layout], Tokens] = sizing.least_chunk
    budget_left: Callable[[Layout, Tokens, int], Tokens] = sizing.budget_left
    threshold: Callable[[Layout, bool], Tokens] = sizing.threshold
    chunk_size: Callable[[Tokens, Position, Tokens, Tokens, Tokens], Tokens] = chunk_size
    padding: Callable[[Layout, Ask], Tokens] = sizing.padding
    may_start: Callable[[Layout, Ask, Tokens], bool] = sizing.may_start
    align: Callable[[Layout, Ask, Tokens], Tokens] = sizing.align
    assertions: Callable[[Layout, Chunk], None] = assertions
    ending: Callable[[Add, int, Tokens, Tokens], Ending | None] = ending
    # Blocks
    lookahead: Callable[[Layout, GroupLayout, bool], Tokens] = sizing.lookahead
    written_states: Callable[[Layout, GroupLayout, Chunk], tuple[Column, Column]] = sizing.written_states
    movable_states: Callable[[Layout], Blocks] = sizing.movable_states
    blocks_for_prompt: Callable[[Layout, GroupLayout, Tokens, Position, bool], Blocks] = sizing.blocks_for_prompt
    release_point: Callable[[Layout, GroupLayout, Request], Position] = sizing.release_point
    first_kept_column: Callable[[GroupLayout, Position], Column] = sizing.first_kept_column
    # Order
    order: Callable[[Rank, bool], tuple[object, ...]] = ordering.order
    victim: Callable[[Sequence[Rank], bool], Rank] = ordering.victim
    must_make_room: Callable[[bool, Blocks], bool] = ordering.must_make_room
    waits_for_itself: Callable[[int], bool] = ordering.waits_for_itself
    turns_lost: Callable[[bool, bool, int], int] = ordering.turns_lost
    issues_another: Callable[[bool, bool], bool] = ordering.issues_another
    # The prefix cache
    cache_key: Callable[[Text, str, Position], Hashable] = caching.cache_key
    key_overhang: Callable[[Layout], Tokens] = caching.key_overhang
    spare_hits: Callable[[Layout, GroupLayout], Blocks] = caching.spare_hits
    may_hit_state: Callable[[bool], bool] = caching.may_hit_state
    published_when_planned: Callable[[Chunk], Position] = caching.published_when_planned
    published_when_settled: Callable[[Layout, Request], Position] = caching.published_when_settled
    worth_caching: Callable[[GroupLayout, Chunk, Column], bool] = caching.worth_caching
    parting_state: Callable[[GroupLayout, Request], Column | None] = caching.parting_state
    blocks_to_return: Callable[[Sequence[BlockId], bool], Sequence[BlockId]] = caching.blocks_to_return
    stays_warm: Callable[[bool], bool] = caching.stays_warm
    superseded_state: Callable[[Turns, Turn, Blocks, Callable[[Hashable], bool]], tuple[Turns, Hashable | None]] = (
        caching.superseded_state
    )

    def count(self, layout: Layout, ask: Ask) -> Tokens:
        """The tokens that a request gets, if its blocks fit."""
        budget = self.budget_left(layout, ask.tokens_taken, ask.requests_taken)
        if ask.admitted:
            ask = ask._replace(wanted=ask.wanted + self.padding(layout, ask))
            if not self.may_start(layout, ask, budget):
                return 0
        limit = self.threshold(layout, ask.alone)
        count = max(0, self.chunk_size(ask.wanted, ask.start, budget, limit, layout.max_model_len))
        if layout.caches_states and not layout.whole_prompts:
            return self.align(layout, ask, count)
        return count


SOUND = Rules()
