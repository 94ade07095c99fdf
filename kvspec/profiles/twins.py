"""A broken twin for each property of the contract."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from kvspec.reference import caching, turns
from kvspec.reference.request import Chunk, Rank, Request, Turn
from kvspec.reference.rules import SOUND, Rules
from kvspec.reference.sizing import Ask, first_kept_column, reserve
from kvspec.spec.arithmetic import BlockId, Blocks, Column, Position, Tokens, round_down
from kvspec.spec.chunks import chunk_size
from kvspec.spec.layout import GroupLayout, Layout
from kvspec.spec.scenario import PauseMode
from kvspec.spec.trace import Ending


def round_chunks_down(layout: Layout, ask: Ask, count: Tokens) -> Tokens:
    return count if ask.start + count >= ask.known else round_down(count, layout.block_size)


def preempt_the_longest_running(running: Sequence[Rank], by_priority: bool) -> Rank:
    return running[0]


def release_nothing(group: GroupLayout, settled: Position) -> Column:
    return 0


def release_a_token_early(group: GroupLayout, settled: Position) -> Column:
    return first_kept_column(group, settled + 1)


def leave_out_the_last_token(layout: Layout, request: Request, end: Position) -> Hashable:
    return caching.cache_key(layout, request, end - 1)


def leak_on_abort(held: Sequence[BlockId], aborted: bool) -> Sequence[BlockId]:
    return held[:-1] if aborted else held


def overrun_the_budget(wanted: Tokens, start: Position, budget: Tokens, threshold: Tokens, length: Tokens) -> Tokens:
    return chunk_size(wanted, start, budget + 1, threshold, length)


def end_a_token_early(turn: Turn, token: int, length: Tokens, max_model_len: Tokens) -> Ending | None:
    return turns.ending(turn, token, length + 1, max_model_len)


def newest_first(rank: Rank, by_priority: bool, is_aside: bool) -> tuple[int, ...]:
    return (-rank.number,)


def preempt_in_advance(refused: bool, free: Blocks) -> bool:
    return refused or free == 0


def break_ties_by_object(rank: Rank, by_priority: bool, is_aside: bool) -> tuple[object, ...]:
    return (rank.priority, rank.arrival, object()) if by_priority else (rank.number,)


def eat_a_block_of_the_reserve(layout: Layout, running: int) -> Blocks:
    return max(0, reserve(layout, running) - 1)


def admit_while_draining(pause: PauseMode | None, is_aside: bool) -> bool:
    return pause == "keep"


def zero_on_admission_only(chunk: Chunk) -> bool:
    return chunk.admitted and chunk.count > 0


TWINS: dict[str, Rules] = {
    "progress": replace(SOUND, align=round_chunks_down),
    "completion": replace(SOUND, victim=preempt_the_longest_running),
    "window-bound": replace(SOUND, first_kept_column=release_nothing),
    "kv-content": replace(SOUND, cache_key=leave_out_the_last_token),
    "kv-lifetime": replace(SOUND, first_kept_column=release_a_token_early),
    "conservation": replace(SOUND, blocks_to_return=leak_on_abort),
    "step-limits": replace(SOUND, chunk_size=overrun_the_budget),
    "ledger": replace(SOUND, ending=end_a_token_early),
    "watermark": replace(SOUND, reserve=eat_a_block_of_the_reserve),
    "fairness": replace(SOUND, order=newest_first),
    "no-thrash": replace(SOUND, must_make_room=preempt_in_advance),
    "pause": replace(SOUND, is_held=admit_while_draining),
    "zeroing": replace(SOUND, zeroes=zero_on_admission_only),
    "no-crash": replace(SOUND, order=break_ties_by_object),
}
