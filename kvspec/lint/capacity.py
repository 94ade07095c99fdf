"""How large a pool one request needs, and how many fit."""

from dataclasses import replace

from kvspec.lint.results import Capacity
from kvspec.lint.trial import Trial
from kvspec.lint.workloads import longest_request
from kvspec.profiles.startup import AllGroupsAndNullBlock
from kvspec.proofs.deployment import enough_blocks, most_held
from kvspec.spec.arithmetic import Blocks, blocks_for
from kvspec.spec.config import MAX_BLOCKS
from kvspec.spec.errors import Unsupported
from kvspec.spec.layout import Layout


def sufficient_pools(layout: Layout) -> list[Blocks]:
    """By the contract; as the strictest release demands at start-up; and for one that reserves whole prompts."""
    bound = enough_blocks(layout)
    accepted = max(bound, AllGroupsAndNullBlock(layout).least_pool())
    local = (group for group in layout.groups if group.kind in ("window", "chunked-local"))
    whole = accepted + sum(
        blocks_for(layout.max_model_len, each.block_size) - most_held(layout, each) for each in local
    )
    return [pool for pool in dict.fromkeys((bound, accepted, whole)) if pool <= MAX_BLOCKS]


def capacity_of(trial: Trial, is_pool_known: bool) -> tuple[Capacity, list[str]]:
    """The threshold is tried on the release where it is the answer: if the pool is not known, or hangs above it.

    Remarks on the pools that failed come with it.
    """
    layout, events = trial.layout, longest_request(trial.layout)
    remarks: list[str] = []
    pool, pools = layout.pool_blocks if is_pool_known else None, sufficient_pools(layout)
    per_request = tuple(most_held(layout, group) for group in layout.groups)
    # What cannot be tried must do for the release that needs most.
    needed = enough_blocks(layout) if events or not pools else max(pools)
    capacity = Capacity(per_request, needed, False, trial.derived.block_bytes, pool)
    is_in_doubt = trial.has_stopped and pool >= needed if pool else not trial.findings
    for blocks in (each for each in pools if events and is_in_doubt and each > (pool or 0)):
        config = replace(trial.config, pool_blocks=blocks, pool_override=0)
        try:
            other = Trial(trial.target, replace(trial.derived, config=config))
        except Unsupported:  # Start-up refuses this pool.
            continue
        other.play([events])
        if not other.findings and not other.doubts:
            return replace(capacity, needed=blocks, is_confirmed=True), remarks
        if other.has_stopped and not pool:
            remarks.append(f"this release starts with a pool of {blocks} blocks, and then fails a full-length request")
    return capacity, remarks
