"""A broken twin for each property of the contract."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from kvspec.reference import caching, rules
from kvspec.reference.request import Rank
from kvspec.reference.rules import SOUND, Rules
from kvspec.reference.sizing import Ask, first_kept_column
from kvspec.spec.arithmetic import BlockId, Blocks, Column, Position, Tokens, round_down
from kvspec.spec.chunks import chunk_size
from kvspec.spec.fake_model import Text
from kvspec.spec.layout import GroupLayout, Layout
from kvspec.spec.scenario import Add
from kvspec.spec.trace import Ending


def round_chunks_down(layout: Layout, ask: Ask, count: Tokens) -> Tokens:
    return count if ask.start + count >= ask.known else round_down(count, layout.block_size)


def preempt_the_longest_running(running: Sequence[Rank], by_priority: bool) -> Rank:
    return running[0]


def release_nothing(group: GroupLayout, settled: Position) -> Column:
    return 0


def release_a_token_early(group: GroupLayout, settled: Position) -> Column:
    return first_kept_column(group, settled + 1)


def leave_out_the_last_token(text: Text, salt: str, end: Position) -> Hashable:
    return caching.cache_key(text, salt, end - 1)


def leak_on_abort(held: Sequence[BlockId], aborted: bool) -> Sequence[BlockId]:
    return held[:-1] if aborted else held


def overrun_the_budget(wanted: Tokens, start: Position, budget: Tokens, threshold: Tokens, length: Tokens) -> Tokens:
    return chunk_size(wanted, start, budget + 1, threshold, length)


def end_a_token_early(asked: Add, token: int, length: Tokens, max_model_len: Tokens) -> Ending | None:
    return rules.ending(asked, token, length + 1, max_model_len)


def newest_first(rank: Rank, by_priority: bool) -> tuple[int, ...]:
    return (-rank.number,)


def preempt_in_advance(refused: bool, free: Blocks) -> bool:
    return refused or free == 0


def break_ties_by_object(rank: Rank, by_priority: bool) -> tuple[object, ...]:
    return (rank.priority, rank.arrival, object()) if by_priority else (rank.number,)


TWINS: dict[str, Rules] = {
    "progress": replace(SOUND, align=round_chunks_down),
    "completion": replace(SOUND, victim=preempt_the_longest_running),
    "window-bound": replace(SOUND, first_kept_column=release_nothing),
    "kv-content": replace(SOUND, cache_key=leave_out_the_last_token),
    "kv-lifetime": replace(SOUND, first_kept_column=release_a_token_early),
    "conservation": replace(SOUND, blocks_to_return=leak_on_abort),
    "step-limits": replace(SOUND, chunk_size=overrun_the_budget),
    "ledger": replace(SOUND, ending=end_a_token_early),
    "fairness": replace(SOUND, order=newest_first),
    "no-thrash": replace(SOUND, must_make_room=preempt_in_advance),
    "no-crash": replace(SOUND, order=break_ties_by_object),
}
