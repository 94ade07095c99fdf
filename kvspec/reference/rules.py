"""The reference's decisions, each a pure function. A twin or a profile replaces some of them."""

from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass

from kvspec.harness.media import Item
from kvspec.reference import caching, media, ordering, sizing, transfer, turns
from kvspec.reference.caching import Chats, StatesLeft
from kvspec.reference.ordering import Move
from kvspec.reference.request import Chunk, Rank, Request, Turn
from kvspec.reference.sizing import Ask
from kvspec.spec.arithmetic import BlockId, Blocks, Column, Position, Tokens
from kvspec.spec.chunks import chunk_size
from kvspec.spec.config import Config
from kvspec.spec.layout import GroupLayout, Layout
from kvspec.spec.scenario import Add, Input, PauseMode
from kvspec.spec.trace import Ending, Loading


def lacking(config: Config) -> str | None:
    """Every knob is there."""
    return None


def on_add(layout: Layout, request: Add) -> None:
    """Every request is taken."""


def adjust(config: Config, layout: Layout) -> Layout:
    """The config is taken as it is."""
    return layout


def pool_to_check(config: Config, layout: Layout) -> Blocks:
    """Start-up checks the pool that is in effect, not the memory on offer."""
    return layout.pool_blocks


def assertions(layout: Layout, chunk: Chunk) -> None:
    """Nothing is asserted of a chunk."""


@dataclass(frozen=True)
class Rules:
    # Start-up
    lacking: Callable[[Config], str | None] = lacking
    on_add: Callable[[Layout, Add], None] = on_add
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
    length_limit: Callable[[Layout, bool], Tokens] = sizing.length_limit
    # Output
    ending: Callable[[Turn, int, Tokens, Tokens], Ending | None] = turns.ending
    sure_outputs: Callable[[int], Tokens] = turns.sure_outputs
    may_guess: Callable[[Layout, Request], bool] = turns.may_guess
    rest_after_sampling: Callable[[Layout], int] = turns.rest_after_sampling
    drafts_past_grammar: Callable[[], Tokens] = turns.drafts_past_grammar
    keeps_lost_tokens: Callable[[Layout], bool] = turns.keeps_lost_tokens
    on_turn_end: Callable[[Layout, Request, Tokens], None] = turns.on_turn_end
    next_turn: Callable[[Turn, Input, Tokens], Turn] = turns.next_turn
    on_bad_grammar: Callable[[], None] = turns.on_bad_grammar
    on_reset: Callable[[Layout, list[Request]], None] = turns.on_reset
    # Media
    stretch: Callable[[Tokens, Tokens, Tokens], Tokens] = media.stretch
    media_reach: Callable[[Layout], Tokens] = media.media_reach
    keep_whole: Callable[[Layout, Item, Position, Position, bool], Position | None] = media.keep_whole
    stop_short: Callable[[Layout, Item, Position, Position], Position] = media.stop_short
    encodes: Callable[[Item, Position], bool] = media.encodes
    uses_ended: Callable[[int, list[int]], list[int]] = media.uses_ended
    release_order: Callable[[set[int], list[int]], list[int]] = media.release_order
    takes_back_encoding: Callable[[], bool] = media.takes_back_encoding
    announced_drops: Callable[[list[str], Container[str]], list[str]] = media.announced_drops
    keeps_items_in_the_queue: Callable[[], bool] = media.keeps_items_in_the_queue
    # Transfers
    takes_load: Callable[[Layout, bool, Position], bool] = transfer.takes_load
    first_step_after_load: Callable[[Position, Tokens], Position] = transfer.first_step_after_load
    reserve_for_load: Callable[[Layout, list[Request]], Blocks] = transfer.reserve_for_load
    on_load: Callable[[Layout, Request, Loading], None] = transfer.on_load
    zeroes: Callable[[Chunk], bool] = transfer.zeroes
    published_when_loaded: Callable[[Request, Position], Position] = transfer.published_when_loaded
    kept_of_failed_load: Callable[[Layout, Loading], Position] = transfer.kept_of_failed_load
    defers_frees: Callable[[Layout], bool] = transfer.defers_frees
    polls_transfers: Callable[[], bool] = transfer.polls_transfers
    # Blocks
    lookahead: Callable[[Layout, GroupLayout, bool], Tokens] = sizing.lookahead
    written_states: Callable[[Layout, GroupLayout, Chunk], tuple[Column, Column]] = sizing.written_states
    movable_states: Callable[[Layout], Blocks] = sizing.movable_states
    blocks_for_prompt: Callable[[Layout, GroupLayout, Request, Column, bool], Blocks] = sizing.blocks_for_prompt
    release_point: Callable[[Layout, GroupLayout, Request], Position] = sizing.release_point
    first_kept_column: Callable[[GroupLayout, Position], Column] = sizing.first_kept_column
    # Order
    order: Callable[[Rank, bool, bool], tuple[object, ...]] = ordering.order
    sets_aside: Callable[[Request, bool], bool] = ordering.sets_aside
    is_held: Callable[[PauseMode | None, bool], bool] = ordering.is_held
    seats_taken: Callable[[int, int], int] = ordering.seats_taken
    adapters_in_use: Callable[[Layout, set[str], set[str]], set[str]] = ordering.adapters_in_use
    awaits_lost_steps: Callable[[], bool] = ordering.awaits_lost_steps
    short_of_media: Callable[[Layout, Tokens, Tokens], Move] = ordering.short_of_media
    reserve: Callable[[Layout, int], Blocks] = sizing.reserve
    evicts_parked: Callable[[], bool] = ordering.evicts_parked
    victim: Callable[[Sequence[Rank], bool], Rank] = ordering.victim
    must_make_room: Callable[[bool, Blocks], bool] = ordering.must_make_room
    waits_for_itself: Callable[[int], bool] = ordering.waits_for_itself
    turns_lost: Callable[[bool, bool, int], int] = ordering.turns_lost
    issues_another: Callable[[bool, bool], bool] = ordering.issues_another
    rests_after_empty_step: Callable[[Layout], bool] = ordering.rests_after_empty_step
    # The prefix cache
    cache_key: Callable[[Layout, Request, Position], Hashable] = caching.cache_key
    key_overhang: Callable[[Layout], Tokens] = caching.key_overhang
    spare_hits: Callable[[Layout, GroupLayout], Blocks] = caching.spare_hits
    may_hit_state: Callable[[bool], bool] = caching.may_hit_state
    published_when_planned: Callable[[Chunk], Position] = caching.published_when_planned
    published_when_settled: Callable[[Layout, Request], Position] = caching.published_when_settled
    worth_caching: Callable[[GroupLayout, Chunk, Column], bool] = caching.worth_caching
    parting_state: Callable[[GroupLayout, Request], Column | None] = caching.parting_state
    blocks_to_return: Callable[[Sequence[BlockId], bool], Sequence[BlockId]] = caching.blocks_to_return
    stays_warm: Callable[[bool], bool] = caching.stays_warm
    superseded_state: Callable[
        [Chats, StatesLeft, Blocks, Callable[[Hashable], bool]], tuple[Chats, Hashable | None]
    ] = caching.superseded_state

    def count(self, layout: Layout, ask: Ask) -> Tokens:
        """The tokens that a request gets, if its blocks fit."""
        budget = self.budget_left(layout, ask.tokens_taken, ask.requests_taken)
        if ask.admitted:
            ask = ask._replace(wanted=ask.wanted + self.padding(layout, ask))
            if not self.may_start(layout, ask, budget):
                return 0
        limit, length = self.threshold(layout, ask.alone), self.length_limit(layout, ask.admitted)
        count = max(0, self.chunk_size(ask.wanted, ask.start, budget, limit, length))
        if layout.caches_states and not layout.whole_prompts:
            return self.align(layout, ask, count)
        return count


SOUND = Rules()
