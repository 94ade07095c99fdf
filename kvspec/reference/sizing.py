"""The reference's rules of size: what it accepts, how many tokens a request gets, and which blocks that takes.

`kvspec prove` runs those that take integers as they stand.
"""

from typing import NamedTuple

from kvspec.reference.request import Chunk, Request
from kvspec.spec.arithmetic import Blocks, Column, Position, Tokens, blocks_for, state_column
from kvspec.spec.chunks import aligned_chunk
from kvspec.spec.layout import GroupLayout, Layout


class Ask(NamedTuple):
    """What a request wants of a step."""

    start: Position
    wanted: Tokens
    known: Tokens
    admitted: bool
    """This step would admit it."""
    alone: bool = True
    tokens_taken: Tokens = 0
    requests_taken: int = 0
    """By the requests that are already in the step."""
    outputs: Tokens = 0
    """How many of the known tokens are its own output."""
    fork: Position = 0
    decodes: int = 0
    prefills: int = 0
    """The running requests in the step, by whether their previous step sampled."""


def limits_refusal(layout: Layout) -> str | None:
    """Limits are refused only if some request of legal length could never start."""
    budget = budget_left(layout, 0, 0)
    if budget < 1:
        return "the drafter's share leaves no token budget"
    if layout.whole_prompts and budget < layout.longest_prompt:
        return "with chunked prefill off, the token budget must cover the longest prompt"
    if budget < whole_item(layout):
        return "the token budget must cover an item that stays whole"
    return None


def least_pool(layout: Layout) -> Blocks:
    """The reserved blocks, and what one request needs to finish alone in chunks of the least size."""
    chunk, length = least_chunk(layout), layout.max_model_len
    return len(layout.reserved) + sum(
        group.bound(steps=1, chunk=chunk, drafts=0, lookahead=lookahead(layout, group, False), length=length)
        for group in layout.groups
    )


def least_chunk(layout: Layout) -> Tokens:
    """What a request that is alone settles for when blocks are short: one token, or whatever must stay whole."""
    return layout.max_model_len if layout.whole_prompts else whole_item(layout) or 1


def whole_item(layout: Layout) -> Tokens:
    return layout.encoder.largest_item if layout.encoder and layout.encoder.whole_items else 0


def length_limit(layout: Layout, admitted: bool) -> Tokens:
    """A model that samples nothing computes its last position too."""
    return layout.longest_prompt + 1


def budget_left(layout: Layout, tokens_taken: Tokens, requests_taken: int) -> Tokens:
    """Each request in a step, this one included, leaves the drafter its share."""
    return layout.token_budget - tokens_taken - layout.draft_slots * (requests_taken + 1)


def threshold(layout: Layout, alone: bool) -> Tokens:
    """The long-prefill threshold applies wherever prompts may be split."""
    return 0 if layout.whole_prompts else layout.long_prefill_threshold


def padding(layout: Layout, ask: Ask) -> Tokens:
    """A request is admitted without drafts."""
    return 0


def may_start(layout: Layout, ask: Ask, budget: Tokens) -> bool:
    """A prompt that must stay whole waits for a step with room for it."""
    return not layout.whole_prompts or ask.wanted <= budget


def align(layout: Layout, ask: Ask, count: Tokens) -> Tokens:
    """Mamba chunks end on a block edge where they can."""
    return aligned_chunk(ask.start, count, ask.known, layout.block_size)


def lookahead(layout: Layout, group: GroupLayout, is_fresh: bool) -> Tokens:
    """The drafter's group has slots past the end of every step."""
    return layout.lookahead if group.has_drafter else 0


def release_point(layout: Layout, group: GroupLayout, request: Request) -> Position:
    """Blocks are released by the settled position. Steps in flight don't count: their drafts may be rejected."""
    return request.settled


def first_kept_column(group: GroupLayout, settled: Position) -> Column:
    """Release what lies before the next read."""
    return group.first_read(settled) // group.block_size


def slot_columns(layout: Layout, group: GroupLayout, end: Position, ahead: Tokens) -> Column:
    """The length of an attention table for a step that ends at `end`, with `ahead` slots past it."""
    return blocks_for(min(end + ahead, layout.max_model_len), group.block_size)


def state_columns(group: GroupLayout, end: Position, unsure: Tokens, drafts: Tokens) -> tuple[Column, Column]:
    """The range of Mamba columns that a step may write, if up to `unsure` of its positions are rejected."""
    return state_column(end - unsure, group.block_size), state_column(end, group.block_size) + drafts + 1


def written_states(layout: Layout, group: GroupLayout, chunk: Chunk) -> tuple[Column, Column]:
    """A Mamba step gets the states that it may write, whichever drafts are rejected."""
    unsure = sum(len(each.drafts) for each in (*chunk.request.in_flight, chunk))
    return state_columns(group, chunk.end, unsure, len(chunk.drafts))


def movable_states(layout: Layout) -> Blocks:
    """A Mamba state stays in its column."""
    return 0


def blocks_for_prompt(layout: Layout, group: GroupLayout, request: Request, columns: Column, alone: bool) -> Blocks:
    """To reserve a whole prompt is to ask for the most that it holds at once, unless it is alone or parked."""
    if alone or request.tables:
        return 0
    return group.bound(steps=1, chunk=layout.token_budget, drafts=0, lookahead=0, length=request.known)


def reserve(layout: Layout, running: int) -> Blocks:
    """An admission leaves the watermark free, unless nothing runs: then no one could use it, or ever free more."""
    return layout.watermark if running else 0


def has_room(new: Blocks, revived: Blocks, free: Blocks) -> bool:
    """A hit on a cached block that nobody holds takes it out of the free ones, just as a new block does."""
    return new + revived <= free


def last_length(prompt: Tokens, max_tokens: Tokens, max_model_len: Tokens) -> Tokens:
    """A request ends when it has this many tokens."""
    return min(prompt + max_tokens, max_model_len)
