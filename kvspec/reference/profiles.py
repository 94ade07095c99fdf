"""The reference under the rules of particular vLLM releases, known stalls included.

A profile states how its release sizes chunks, validates a config and picks a victim. Elsewhere it follows the
sound reference, so it is no exact model, and what is derived from it counts only once the real engine confirms it.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from kvspec.reference import sizing
from kvspec.reference.request import Rank
from kvspec.reference.rules import SOUND, Rules
from kvspec.reference.sizing import Ask
from kvspec.spec.arithmetic import Blocks, Tokens, blocks_for, round_down
from kvspec.spec.errors import KvspecError
from kvspec.spec.layout import GroupLayout, Layout

# Start-up


def common_limits(layout: Layout) -> str | None:
    """What all three releases ask of the limits."""
    if layout.token_budget < layout.max_running:
        return "the token budget is below the limit on running requests"
    if layout.whole_prompts and layout.token_budget < layout.max_model_len:
        return "with chunked prefill off, the token budget must cover the model length"
    if layout.long_prefill_threshold > layout.max_model_len:
        return "the long-prefill threshold is above the model length"
    return None


def plain_alignment_only(layout: Layout) -> str | None:
    """Mamba states are cached only with chunked prefill, and with neither drafts nor overlapping steps."""
    if layout.caches_states and (layout.whole_prompts or layout.drafts > 0 or layout.steps_in_flight > 1):
        return "Mamba alignment needs chunked prefill, no drafts and no async scheduling"
    return common_limits(layout)


def block_within_budget(layout: Layout) -> str | None:
    """To cache Mamba states, the budget and the threshold must each cover a block."""
    block = layout.block_size
    if layout.caches_states and (
        layout.whole_prompts or layout.token_budget < block or 0 < layout.long_prefill_threshold < block
    ):
        return "Mamba alignment needs chunked prefill, with a budget and a threshold of at least a block"
    return common_limits(layout)


def lookahead_within_budget(layout: Layout) -> str | None:
    """The budget must exceed the drafter's lookahead."""
    if layout.token_budget <= layout.lookahead:
        return "the token budget does not exceed the drafter's lookahead"
    return common_limits(layout)


def reserved_blocks(layout: Layout, group: GroupLayout, steps: int) -> Blocks:
    """What vLLM sets aside for one request in a group. The drafter's lookahead is no part of it."""
    if group.kind == "mamba":
        return (2 if layout.prefix_cache else 1) + layout.drafts
    length, in_flight = layout.max_model_len, steps * layout.token_budget
    if group.kind == "window":
        return blocks_for(min(group.span - 1 + in_flight, length), group.block_size) + 1
    if group.kind == "chunked-local":
        return blocks_for(min(group.span + in_flight, length), group.block_size)
    return blocks_for(length, group.block_size)


def first_group_only(layout: Layout) -> Blocks:
    """The capacity check counts the first cache group, and takes the null block for a usable one."""
    return reserved_blocks(layout, layout.groups[0], steps=1)


def all_groups_and_null_block(layout: Layout) -> Blocks:
    """The capacity check counts every group, every step in flight, and the null block."""
    return 1 + sum(reserved_blocks(layout, group, layout.steps_in_flight) for group in layout.groups)


# Chunks


def drafter_has_its_own_budget(layout: Layout) -> Layout:
    """The drafter's share does not come out of the token budget."""
    return replace(layout, draft_slots=0)


def states_split_prompts(layout: Layout) -> Layout:
    """A prompt is split to cache a Mamba state even with chunked prefill off."""
    return replace(layout, whole_prompts=False) if layout.caches_states else layout


def share_for_every_seat(layout: Layout, tokens_taken: Tokens, requests_taken: int) -> Tokens:
    """The drafter's share comes off for as many requests as may run, however few do."""
    # A remainder of exactly nothing is taken for an unset limit.
    return (layout.token_budget - layout.draft_slots * layout.max_running or layout.token_budget) - tokens_taken


def threshold_always(layout: Layout, alone: bool) -> Tokens:
    """The long-prefill threshold applies even with chunked prefill off."""
    return layout.long_prefill_threshold


def threshold_in_company(layout: Layout, alone: bool) -> Tokens:
    """The long-prefill threshold is waived for a request that is alone."""
    return 0 if alone else sizing.threshold(layout, alone)


def room_for_padding(layout: Layout, ask: Ask, budget: Tokens) -> bool:
    """A hit that leaves one token waits for a step with room for a full set of drafts as well."""
    padded = 1 + layout.drafts
    if ask.wanted == 1 and ask.start > 0 and ask.start + padded < layout.max_model_len and padded > budget:
        return False
    return sizing.may_start(layout, ask, budget)


def whole_blocks_only(layout: Layout, ask: Ask, count: Tokens) -> Tokens:
    """Up to the last edge worth caching, a Mamba chunk is whole blocks, even if that makes it none."""
    block = layout.block_size
    last_edge = round_down(ask.known, block) - (block if uses_eagle(layout) else 0)
    if ask.start >= min(last_edge, ask.known - 1):
        return count
    return round_down(count, block) if ask.start + count < last_edge else last_edge - ask.start


def part_blocks_under_short_limits(layout: Layout, ask: Ask, count: Tokens) -> Tokens:
    """A Mamba chunk may stop short of an edge only if the configured limits are below a block."""
    block, end = layout.block_size, ask.start + count
    limits_cover_a_block = layout.token_budget >= block and not 0 < layout.long_prefill_threshold < block
    if limits_cover_a_block and end < ask.known and round_down(end, block) <= ask.start:
        return 0
    return sizing.align(layout, ask, count)


def uses_eagle(layout: Layout) -> bool:
    return layout.lookahead > 0 and layout.draft_slots == 0


# Blocks


def never_less(layout: Layout) -> Tokens:
    """A chunk is not shortened to fit the pool."""
    return layout.token_budget


def lookahead_everywhere(layout: Layout, group: GroupLayout, admitted: bool) -> Tokens:
    """Every attention group gets the drafter's lookahead."""
    return layout.lookahead


def lookahead_after_admission(layout: Layout, group: GroupLayout, admitted: bool) -> Tokens:
    """Every attention group gets the drafter's lookahead, except in the step that admits a request."""
    return 0 if admitted else layout.lookahead


def longest_running_of_a_tie(running: Sequence[Rank], by_priority: bool) -> Rank:
    """Of requests that tie on priority and arrival, the victim is the one that was admitted first."""
    return max(running, key=lambda rank: (rank.priority, rank.arrival)) if by_priority else running[-1]


_VLLM = replace(SOUND, least_chunk=never_less, victim=longest_running_of_a_tie, waits_when_alone=False)
_OLDER = replace(
    _VLLM,
    least_pool=first_group_only,
    validates_override=False,
    threshold=threshold_always,
    align=whole_blocks_only,
    lookahead=lookahead_after_admission,
)

PROFILES: dict[str, Rules] = {
    "vllm-0.16.0": replace(_OLDER, adjust=drafter_has_its_own_budget, limits_refusal=plain_alignment_only),
    "vllm-0.18.0": replace(_OLDER, limits_refusal=block_within_budget, budget_left=share_for_every_seat),
    "vllm-0.35.0": replace(
        _VLLM,
        adjust=states_split_prompts,
        limits_refusal=lookahead_within_budget,
        least_pool=all_groups_and_null_block,
        threshold=threshold_in_company,
        may_start=room_for_padding,
        align=part_blocks_under_short_limits,
        lookahead=lookahead_everywhere,
    ),
}
RULE_SETS = {"reference": SOUND, **PROFILES}


def profile(name: str) -> Rules:
    if name not in RULE_SETS:
        raise KvspecError(f"{no_profile(name)}. The profiles are {', '.join(PROFILES)}")
    return RULE_SETS[name]


def no_profile(name: str) -> str:
    """Says that a release has no profile, and which comes nearest in the order of releases."""
    if not (release := _release(name)):
        return f"there is no profile {name!r}"
    nearest = min(PROFILES, key=lambda each: [abs(a - b) for a, b in zip(_release(each), release, strict=False)])
    return f"{name} has no profile; the nearest is {nearest}"


def _release(name: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", name)] if name.startswith("vllm") else []
