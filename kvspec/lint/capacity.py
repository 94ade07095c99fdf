"""How large a pool one request needs, and how many fit."""

from dataclasses import replace

from kvspec.lint.assessment import Capacity, effect_of
from kvspec.lint.trial import Trial
from kvspec.profiles.startup import AllGroupsAndNullBlock
from kvspec.proofs.deployment import enough_blocks, most_held
from kvspec.spec.arithmetic import Blocks, blocks_for
from kvspec.spec.config import MAX_BLOCKS
from kvspec.spec.layout import Layout
from kvspec.spec.scenario import Scenario


def sufficient_pools(layout: Layout) -> list[Blocks]:
    """By the contract; as the strictest release demands at start-up; and for one that reserves whole prompts."""
    bound = enough_blocks(layout)
    accepted = max(bound, AllGroupsAndNullBlock(layout).least_pool())
    local = (group for group in layout.groups if group.kind in ("window", "chunked-local"))
    whole = accepted + sum(
        blocks_for(layout.max_model_len, each.block_size) - most_held(layout, each) for each in local
    )
    return [pool for pool in dict.fromkeys((bound, accepted, whole)) if pool <= MAX_BLOCKS]


def capacity_of(trial: Trial, is_pool_known: bool) -> Capacity:
    """The threshold is tried on the release where it is the answer: if the pool is not known, or hangs above it."""
    layout, events = trial.layout, trial.longest_request
    pool, needed, is_confirmed = layout.pool_blocks if is_pool_known else None, enough_blocks(layout), False
    larger = [each for each in sufficient_pools(layout) if each > (pool or 0)]
    is_in_doubt = trial.has_stopped and pool >= needed if pool else not trial.findings
    for blocks in larger if events and is_in_doubt else ():
        scenario = Scenario(replace(trial.config, pool_blocks=blocks, pool_override=0), events or ())
        result = trial.target.examine(scenario)
        if result.verdict == "holds":
            needed, is_confirmed = blocks, True
            break
        if result.finding and effect_of(result.finding) == "hang" and not pool:
            trial.summary.remarks.append(f"this release starts with a pool of {blocks} blocks, and then hangs")
    per_request = tuple(most_held(layout, group) for group in layout.groups)
    return Capacity(per_request, needed, is_confirmed, trial.derived.block_bytes, pool)
