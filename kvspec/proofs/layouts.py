"""Layouts whose numbers may be symbolic."""

from dataclasses import replace
from typing import Any

from kvspec.reference.startup import layout_of
from kvspec.solver.symbolic import assume, compare_multiples
from kvspec.spec.arithmetic import Tokens
from kvspec.spec.config import Config, Group
from kvspec.spec.layout import Drafter, GroupKind, GroupLayout, Layout

FULL, WINDOW, CHUNKED, MAMBA = range(4)
KINDS: tuple[GroupKind, ...] = ("full", "window", "chunked-local", "mamba")


def cache_group(kind: int, block: Tokens, span: Tokens, has_drafter: bool = False) -> GroupLayout:
    assume(kind >= FULL, kind <= MAMBA, block >= 1, span >= 1)
    name = next(name for number, name in enumerate(KINDS) if kind == number)
    assume(name != "chunked-local" or span % block == 0)
    local = name in ("window", "chunked-local")
    return GroupLayout(name, block, span if local else 0, has_drafter and name != "mamba")


def hint_whole_chunks(group: GroupLayout, position: int, kept: int) -> None:
    """Whole chunks of whole blocks are whole blocks."""
    if group.kind == "chunked-local":
        compare_multiples(kept, position // group.span * (group.span // group.block_size), by=group.block_size)


def layout(groups: tuple[GroupLayout, ...], length: Tokens, budget: Tokens, **more: Any) -> Layout:
    """Whatever is not given is off. One request may run at a time."""
    assume(length >= 2, budget >= 1)
    block, states = groups[0].block_size, any(group.kind == "mamba" for group in groups)
    given: dict[str, Any] = {
        "max_model_len": length,
        "token_budget": budget,
        "max_running": 1,
        "prefix_cache": states,
    } | more
    made = replace(layout_of(Config()), groups=groups, block_size=block, **given)
    return replace(made, drafter="eagle") if made.lookahead > 0 and made.draft_slots == 0 else made


def config_of(layout: Layout) -> Config:
    """The config that gives a layout of plain numbers."""
    drafter: Drafter = "draft-model" if layout.draft_slots else "eagle" if layout.lookahead else "ngram"
    return Config(
        groups=tuple(
            Group(group.kind, group.span) for group in layout.groups if group.kind not in ("unknown", "cross")
        ),
        block_size=layout.block_size,
        pool_blocks=layout.pool_blocks,
        max_model_len=layout.max_model_len,
        token_budget=layout.token_budget,
        max_running=layout.max_running,
        chunked_prefill=not layout.whole_prompts,
        long_prefill_threshold=layout.long_prefill_threshold,
        prefix_cache=layout.prefix_cache,
        drafter=drafter if layout.drafts else "none",
        drafts=layout.drafts,
    )
