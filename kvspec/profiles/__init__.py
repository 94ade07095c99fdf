"""The reference under the rules of particular vLLM releases, known faults included.

A profile does what its release does, step for step, up to the first violation of the contract.
"""

import re
from collections.abc import Collection
from dataclasses import fields, replace

from kvspec.profiles import blocks, caching, chunks, gaps, media, ordering, startup, transfer, turns
from kvspec.reference.engine import Reference
from kvspec.reference.rules import SOUND, Rules
from kvspec.spec.engine import Engine
from kvspec.spec.errors import KvspecError

_VLLM = replace(
    SOUND,
    least_chunk=chunks.never_shortens_a_chunk,
    written_states=blocks.a_state_for_every_draft,
    movable_states=blocks.draft_states_move_along,
    order=ordering.ties_by_name,
    victim=ordering.longest_running_of_a_tie,
    waits_for_itself=ordering.preempts_itself,
    published_when_planned=caching.known_tokens_at_once,
    evicts_parked=ordering.never_evicts_parked,
    may_guess=turns.runs_ahead_on_any_model,
    stretch=media.never_stretched_for_an_item,
    media_reach=media.next_token_for_eagle,
    keeps_items_in_the_queue=media.items_kept_without_a_token,
    first_step_after_load=transfer.load_as_if_at_its_end,
    published_when_loaded=transfer.loaded_blocks_at_once,
    kept_of_failed_load=transfer.up_to_the_first_bad_block,
    on_add=gaps.no_grammar_in_a_pipeline,
    on_load=gaps.plain_synchronous_failures,
)
_0_18 = replace(
    _VLLM,
    lacking=gaps.no_reserves,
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
    published_when_settled=caching.settled_tokens_only_with_overlap,
    worth_caching=caching.caches_every_block,
    cache_key=caching.adapter_passes_for_salt,
    sets_aside=ordering.aside_if_it_had_to_wait,
    is_held=ordering.held_under_any_pause,
    adapters_in_use=ordering.adapters_of_the_step,
    short_of_media=ordering.blocks_without_a_token,
    length_limit=turns.room_for_a_sample,
    sure_outputs=turns.counts_one_step,
    next_turn=turns.first_max_tokens,
    on_bad_grammar=turns.dies_of_a_bad_grammar,
    keep_whole=media.only_new_items_stay_whole,
    stop_short=media.before_reach_of_item,
    encodes=media.encodes_only_if_read,
    release_order=media.as_a_set_of_those_cached,
    uses_ended=media.first_use_ends_all,
    takes_back_encoding=media.victims_encoding_stays,
    announced_drops=media.announces_every_eviction,
    zeroes=transfer.zeroes_every_new_block,
    defers_frees=transfer.frees_at_once,
    polls_transfers=transfer.idles_during_sends,
    takes_load=gaps.no_cached_state,
    on_turn_end=gaps.clean_turn_ends,
    on_add=gaps.no_awkward_prompt_ends,
    on_reset=gaps.no_forced_reset_in_flight,
    awaits_lost_steps=gaps.no_early_return,
)
_0_16 = replace(
    _0_18,
    lacking=gaps.first_features_only,
    on_add=gaps.plain_requests_only,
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
    padding=chunks.pads_like_a_decode,
    may_start=chunks.room_for_padding,
    align=chunks.part_blocks_under_short_limits,
    assertions=chunks.padding_is_never_cut,
    lookahead=blocks.lookahead_everywhere,
    blocks_for_prompt=blocks.capped_prompt,
    release_point=blocks.settled_with_a_state_to_resume,
    issues_another=ordering.steps_while_there_are_requests,
    key_overhang=caching.next_token_under_eagle,
    worth_caching=caching.where_requests_resume,
    parting_state=caching.last_decoded_state,
    stays_warm=caching.uncached_blocks_first,
    superseded_state=caching.evicts_state_of_two_turns_back,
    order=ordering.aside_first,
    sets_aside=ordering.aside_if_it_has_computed,
    seats_taken=ordering.sessions_keep_their_seats,
    rests_after_empty_step=ordering.rests_in_a_pipeline,
    rest_after_sampling=turns.a_round_of_the_pipeline,
    drafts_past_grammar=turns.first_bad_draft_too,
    keeps_lost_tokens=turns.producer_drops_victims_tokens,
    keep_whole=media.unfinished_item_out_of_reach,
    reserve_for_load=transfer.what_prefills_still_need,
    lacking=gaps.small_pipelines_only,
    takes_load=gaps.no_synchronous_state,
    on_turn_end=gaps.no_turn_end_at_an_edge,
    release_order=media.as_a_set_of_those_in_use,
)

PROFILES: dict[str, Rules] = {"vllm-0.16.0": _0_16, "vllm-0.18.0": _0_18, "vllm-0.35.0": _0_35}
RULE_SETS = {"reference": SOUND, **PROFILES}


def profile(name: str) -> Rules:
    if name not in RULE_SETS:
        raise KvspecError(f"{no_profile(name)}. The profiles are {', '.join(PROFILES)}")
    return RULE_SETS[name]


def departures(profile_name: str) -> list[str]:
    """The single rules in which a profile differs from the sound scheduler. Baselines store these names."""
    return list(_rules_by_departure(profile(profile_name)))


def engine_of(profile_name: str, without: Collection[str] = ()) -> Engine:
    """A profile's engine, with the departures in `without` put back to the sound rule."""
    rules = profile(profile_name)
    known = _rules_by_departure(rules)
    if unknown := set(without) - set(known):
        raise KvspecError(f"the profile {profile_name} has no departure {min(unknown)!r}")
    return Reference(replace(rules, **{known[name]: getattr(SOUND, known[name]) for name in without}))


def _rules_by_departure(rules: Rules) -> dict[str, str]:
    choices = {rule.name: getattr(rules, rule.name) for rule in fields(rules)}
    return {
        choice.__name__: rule
        for rule, choice in choices.items()
        if choice is not getattr(SOUND, rule) and choice.__module__ != gaps.__name__
    }


def no_profile(name: str) -> str:
    """Says that a release has no profile, and which comes nearest in the order of releases."""
    if not _release(name):
        return f"there is no profile {name!r}"
    return f"{name} has no profile; the nearest is {nearest_first(name)[0]}"


def nearest_first(name: str) -> list[str]:
    release = _release(name)
    return sorted(PROFILES, key=lambda each: [abs(a - b) for a, b in zip(_release(each), release, strict=False)])


def _release(name: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", name)] if name.startswith("vllm") else []
