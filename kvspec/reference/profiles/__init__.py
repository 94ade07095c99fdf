"""The reference under the rules of particular vLLM releases, known faults included.

A profile does what its release does, step for step, up to the first violation of the contract.
"""

import re
from dataclasses import replace

from kvspec.reference.profiles import blocks, caching, chunks, ordering, startup
from kvspec.reference.rules import SOUND, Rules
from kvspec.spec.errors import KvspecError

_VLLM = replace(
    SOUND,
    least_chunk=chunks.never_less,
    written_states=blocks.a_state_for_every_draft,
    movable_states=blocks.draft_states_move_along,
    order=ordering.ties_by_name,
    victim=ordering.longest_running_of_a_tie,
    waits_for_itself=ordering.preempts_itself,
    published_when_planned=caching.known_tokens_at_once,
)
_0_18 = replace(
    _VLLM,
    lacking=startup.no_prompt_reserve,
    adjust=startup.one_group_for_eagle_with_chunks,
    limits_refusal=startup.block_within_budget,
    least_pool=startup.first_group_only,
    pool_to_check=startup.memory_on_offer,
    budget_left=chunks.share_for_every_seat,
    threshold=chunks.threshold_always,
    may_start=chunks.room_up_to_the_threshold,
    align=chunks.whole_blocks_only,
    assertions=chunks.state_table_never_shrinks,
    lookahead=blocks.lookahead_after_admission,
    release_point=blocks.as_if_drafts_were_accepted,
    turns_lost=ordering.loses_its_place_in_the_list,
    spare_hits=caching.one_block_under_eagle,
    published_when_settled=caching.only_with_overlap,
    worth_caching=caching.every_block,
)
_0_16 = replace(
    _0_18,
    adjust=startup.drafter_has_its_own_budget,
    limits_refusal=startup.plain_alignment_only,
    budget_left=SOUND.budget_left,
    align=chunks.whole_blocks_until_first_output,
    may_hit_state=caching.any_cached_state,
)
_0_35 = replace(
    _VLLM,
    adjust=startup.states_split_prompts,
    limits_refusal=startup.lookahead_within_budget,
    least_pool=startup.all_groups_and_null_block,
    threshold=chunks.threshold_in_company,
    padding=chunks.like_a_decode,
    may_start=chunks.room_for_padding,
    align=chunks.part_blocks_under_short_limits,
    assertions=chunks.padding_is_never_cut,
    lookahead=blocks.lookahead_everywhere,
    blocks_for_prompt=blocks.capped_prompt,
    release_point=blocks.settled_with_a_state_to_resume,
    issues_another=ordering.while_there_are_requests,
    key_overhang=caching.next_token_under_eagle,
    worth_caching=caching.where_requests_resume,
    parting_state=caching.last_decoded_state,
    stays_warm=caching.only_if_cached,
    superseded_state=caching.two_turns_back,
)

PROFILES: dict[str, Rules] = {"vllm-0.16.0": _0_16, "vllm-0.18.0": _0_18, "vllm-0.35.0": _0_35}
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
