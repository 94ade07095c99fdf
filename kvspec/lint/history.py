"""Which fault of the catalogue a launch has run into. It only words a report: no search or verdict reads it."""

from collections.abc import Callable

from kvspec.profiles.catalogue import fault_named
from kvspec.proofs.deployment import enough_blocks
from kvspec.spec.config import Config
from kvspec.spec.finding import Finding
from kvspec.spec.layout import Layout


def _chunk(layout: Layout) -> int:
    return min(layout.token_budget, layout.long_prefill_threshold or layout.token_budget)


def _blocks_short(layout: Layout) -> int:
    return enough_blocks(layout) - layout.pool_blocks


def _has_windows(layout: Layout) -> bool:
    return any(group.kind == "window" for group in layout.groups)


_SIGNS: dict[str, Callable[[Config, Layout], object]] = {
    "mamba-rounding": lambda _, layout: layout.caches_states and _chunk(layout) < layout.block_size,
    "mamba-draft-share": lambda _, layout: layout.caches_states and layout.draft_slots,
    "padding-threshold": lambda _, layout: 0 < layout.long_prefill_threshold <= layout.drafts,
    "pool-override": lambda config, layout: config.pool_override and _blocks_short(layout) > 1,
    "null-block": lambda _, layout: len(layout.groups) == 1 and _blocks_short(layout) == 1,
    "first-group-only": lambda _, layout: len(layout.groups) > 1 and _blocks_short(layout) > 1,
    "window-whole-prompt": lambda config, layout: (
        config.reserve_full_prompt and _has_windows(layout) and _blocks_short(layout) <= 0
    ),
    "same-step-state": lambda _, layout: layout.caches_states and not layout.drafts and layout.steps_in_flight == 1,
}
"""What in a launch points to each fault."""


def explain(finding: Finding, layout: Layout, release: str) -> tuple[str, str]:
    """Why it happens, and what is known of other releases."""
    for name, applies in _SIGNS.items():
        fault = fault_named(name)
        if fault.is_fixed_by(release) or not finding.key.startswith(fault.keys):
            continue
        if applies(finding.scenario.config, layout):
            fixed = f"the first without this fault is {fault.fixed_in}" if fault.fixed_in else ""
            return fault.cause[0].lower() + fault.cause[1:].removesuffix("."), ": ".join(
                filter(None, (fixed, fault.fix))
            )
    if finding.key.startswith(("progress", "completion")) and _blocks_short(layout) > 0:
        return "start-up accepts a pool that one long request does not fit", ""
    return "", ""
