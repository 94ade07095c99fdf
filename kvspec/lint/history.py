"""What is known of faults that have been traced. It only words a report: no search or verdict reads it."""

from collections.abc import Callable
from dataclasses import dataclass

from packaging.version import Version

from kvspec.proofs.deployment import enough_blocks
from kvspec.spec.finding import Finding
from kvspec.spec.layout import Layout


@dataclass(frozen=True)
class Traced:
    keys: tuple[str, ...]
    """How a finding's key begins."""
    applies: Callable[[Finding, Layout], object]
    why: str
    gone_in: str = ""
    then: str = ""


def _chunk(layout: Layout) -> int:
    return min(layout.token_budget, layout.long_prefill_threshold or layout.token_budget)


def _is_short(layout: Layout) -> bool:
    return layout.pool_blocks < enough_blocks(layout)


def _has_windows(layout: Layout) -> bool:
    return any(group.kind == "window" for group in layout.groups)


_HANGS = ("progress", "completion")
_TRACED = (
    Traced(
        ("progress:zero-tokens",),
        lambda _, layout: layout.caches_states and _chunk(layout) < layout.block_size,
        "to cache Mamba states, each chunk of a prompt is rounded down to whole blocks, and a step has room for less "
        "than one",
        "0.17.0",
        "it refuses these flags, and 0.27.0 serves them",
    ),
    Traced(
        ("progress:zero-tokens",),
        lambda _, layout: layout.caches_states and layout.draft_slots,
        "the draft model's share comes off the token budget, and the rest is rounded down to no block at all",
    ),
    Traced(
        ("no-crash", "ledger", "step-limits"),
        lambda _, layout: 0 < layout.long_prefill_threshold <= layout.drafts,
        "a request with one token left to compute is padded with drafts, and the long-prefill threshold cuts them",
    ),
    Traced(
        _HANGS,
        lambda finding, layout: (
            finding.scenario.config.pool_override and layout.pool_blocks < enough_blocks(layout) - 1
        ),
        "start-up checks that the memory holds one full-length request, and not that the overridden pool does",
        "0.20.1",
        "it refuses these flags",
    ),
    Traced(
        _HANGS,
        lambda _, layout: len(layout.groups) == 1 and layout.pool_blocks == enough_blocks(layout) - 1,
        "start-up counts the null block, which no request can use, so a full-length request is one block short",
        "0.29.0",
        "it refuses this pool",
    ),
    Traced(_HANGS, lambda _, layout: _is_short(layout), "start-up accepts a pool that one long request does not fit"),
    Traced(
        ("progress",),
        lambda finding, layout: finding.scenario.config.reserve_full_prompt and _has_windows(layout),
        "admission asks for room for the whole prompt in every group, though a window never holds that much",
        "0.20.0",
    ),
    Traced(
        ("kv-content:wrong-state",),
        lambda _, layout: layout.caches_states and not layout.drafts and layout.steps_in_flight == 1,
        "a request starts from a Mamba state that another only computes in the same step, so its output is wrong",
        "0.17.0",
    ),
)


def explain(finding: Finding, layout: Layout, release: str) -> tuple[str, str]:
    """Why it happens, and what is known of other releases."""
    for each in _TRACED:
        is_current = not each.gone_in or Version(release) < Version(each.gone_in)
        if is_current and finding.key.startswith(each.keys) and each.applies(finding, layout):
            if each.gone_in:
                return each.why, ": ".join(filter(None, (f"the first without this fault is {each.gone_in}", each.then)))
            return each.why, ""
    return "", ""
