"""The reference's decisions, each a pure function. A broken twin replaces one of them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from kvspec.reference.request import Rank
from kvspec.spec.arithmetic import BlockId, Blocks, Column, Position, Tokens
from kvspec.spec.chunks import aligned_chunk, chunk_size
from kvspec.spec.fake_model import Text
from kvspec.spec.layout import GroupLayout, Layout
from kvspec.spec.scenario import Add
from kvspec.spec.trace import Ending


def least_blocks(layout: Layout) -> Blocks:
    """What one request needs to finish alone: a token a step, or its whole prompt if that is never split."""
    length = layout.max_model_len
    chunk = length if layout.whole_prompts else 1
    return sum(
        group.bound(
            steps=1, chunk=chunk, drafts=0, lookahead=layout.lookahead * group.has_drafter, length=length
        )
        for group in layout.groups
    )


def refusal(layout: Layout) -> str | None:
    """A config is refused only if some request of legal length could never finish."""
    if layout.token_budget <= layout.draft_slots:
        return "the drafter's share leaves no token budget"
    if layout.whole_prompts and layout.token_budget - layout.draft_slots < layout.max_model_len - 1:
        return "with chunked prefill off, the token budget must cover the longest prompt"
    usable = layout.pool_blocks - len(layout.reserved)
    if usable < least_blocks(layout):
        return f"one request can need {least_blocks(layout)} blocks, but the pool has {usable} usable ones"
    return None


def order(rank: Rank, by_priority: bool) -> tuple[int, ...]:
    """The order of admission, lowest first."""
    return rank if by_priority else (rank.number,)


def victim(running: Sequence[Rank], by_priority: bool) -> Rank:
    """Preempt the last in the order. The order is total, so the first is never preempted for another."""
    return max(running, key=lambda rank: order(rank, by_priority))


def must_make_room(refused: bool, free: Blocks) -> bool:
    """Preempt only when an allocation was refused."""
    return refused


def first_kept_column(group: GroupLayout, settled: Position) -> Column:
    """Release what lies before the next read. Steps in flight don't count: their drafts may be rejected."""
    return group.first_read(settled) // group.block_size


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
    return "length" if length >= min(asked.prompt_length + asked.max_tokens, max_model_len) else None


@dataclass(frozen=True)
class Rules:
    refusal: Callable[[Layout], str | None] = refusal
    order: Callable[[Rank, bool], tuple[object, ...]] = order
    victim: Callable[[Sequence[Rank], bool], Rank] = victim
    must_make_room: Callable[[bool, Blocks], bool] = must_make_room
    chunk_size: Callable[[Tokens, Position, Tokens, Tokens, Tokens], Tokens] = chunk_size
    aligned_chunk: Callable[[Position, Tokens, Tokens, Tokens], Tokens] = aligned_chunk
    first_kept_column: Callable[[GroupLayout, Position], Column] = first_kept_column
    blocks_to_return: Callable[[Sequence[BlockId], bool], Sequence[BlockId]] = blocks_to_return
    cache_key: Callable[[Text, str, Position], Hashable] = cache_key
    ending: Callable[[Add, int, Tokens, Tokens], Ending | None] = ending


SOUND = Rules()
