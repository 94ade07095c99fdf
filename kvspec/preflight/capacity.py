"""How large a pool one request needs, and how many fit."""

from dataclasses import replace

from kvspec.preflight.assessment import Capacity
from kvspec.preflight.trial import Trial
from kvspec.proofs.deployment import enough_blocks, most_held
from kvspec.reference.profiles.startup import all_groups_and_null_block
from kvspec.spec.arithmetic import Blocks, blocks_for
from kvspec.spec.config import MAX_BLOCKS
from kvspec.spec.layout import Layout
from kvspec.spec.scenario import Scenario


def sufficient_pools(layout: Layout) -> list[Blocks]:
    """By the contract; as the strictest release demands at start-up; and for one that reserves whole prompts."""
    bound = enough_blocks(layout)
    accepted = max(bound, all_groups_and_null_block(layout))
    local = (group for group in layout.groups if group.kind in ("window", "chunked-local"))
    whole = accepted + sum(
        blocks_for(layout.max_model_len, each.block_size) - most_held(layout, each) for each in local
    )
    return [pool for pool in dict.fromkeys((bound, accepted, whole)) if pool <= MAX_BLOCKS]


def capacity_of(trial: Trial, block_bytes: int, is_pool_known: bool) -> Capacity:
    """Where the pool is not known, the threshold is the answer, so it is tried on the release."""
    layout, events = trial.layout, trial.longest_request
    confirmed = None
    if events and not is_pool_known and not trial.findings:
        configs = (replace(trial.config, pool_blocks=pool) for pool in sufficient_pools(layout))
        confirmed = next(
            (c.pool for c in configs if trial.target.examine(Scenario(c, events)).verdict == "holds"), None
        )
    per_request = tuple(most_held(layout, group) for group in layout.groups)
    pool = layout.pool_blocks if is_pool_known else None
    return Capacity(per_request, confirmed or enough_blocks(layout), confirmed is not None, block_bytes, pool)
