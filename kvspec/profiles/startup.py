"""What vLLM's releases make of a config, and which they refuse."""

from dataclasses import replace

from kvspec.reference.sizing import whole_item
from kvspec.spec.arithmetic import Blocks, blocks_for
from kvspec.spec.config import Config
from kvspec.spec.errors import Refused
from kvspec.spec.layout import GroupLayout, Layout


def uses_eagle(layout: Layout) -> bool:
    return layout.drafter == "eagle"


def _no_threshold_across(layout: Layout) -> Layout:
    return replace(layout, long_prefill_threshold=0) if layout.encoder and layout.encoder.cross else layout


def one_group_for_eagle_with_chunks(config: Config, layout: Layout) -> Layout:
    """Under EAGLE, a hybrid model with chunked-local layers keeps all of them as one full-attention group.

    Only full attention is zeroed.
    """
    groups = (replace(group, needs_zeroing=group.needs_zeroing and group.kind == "full") for group in layout.groups)
    layout = _no_threshold_across(replace(layout, groups=tuple(groups)))
    kinds = {group.kind for group in layout.groups}
    if not uses_eagle(layout) or "chunked-local" not in kinds or len(kinds) == 1:
        return layout
    if "full" not in kinds or "mamba" in kinds or layout.connector != "none":
        raise Refused("the layers cannot be kept as one group")
    group = GroupLayout("full", layout.block_size, has_drafter=True)
    return replace(layout, groups=(group,), pool_blocks=config.pool_override or memory(config, (group,)))


def drafter_has_its_own_budget(config: Config, layout: Layout) -> Layout:
    """The drafter's share is no part of the budget, and nothing is zeroed. EAGLE with chunked layers has one group."""
    layout = one_group_for_eagle_with_chunks(config, layout)
    return replace(layout, draft_slots=0, groups=tuple(replace(group, needs_zeroing=False) for group in layout.groups))


def states_split_prompts(config: Config, layout: Layout) -> Layout:
    """A prompt is split to cache a Mamba state even with chunked prefill off, and one state is released late.

    Async scheduling adds a step in flight to those of a pipeline.
    """
    watermark = int(config.watermark_percent / 100 * int(layout.pool_blocks))
    layout = replace(layout, steps_in_flight=config.pipeline_stages + config.async_steps, watermark=watermark)
    layout = _no_threshold_across(layout)
    if not layout.caches_states:
        return layout
    groups = tuple(replace(group, release_lag=int(group.kind == "mamba")) for group in layout.groups)
    return replace(layout, groups=groups, whole_prompts=False)


def memory(config: Config, groups: tuple[GroupLayout, ...]) -> Blocks:
    """Fewer groups have more layers each, and so larger blocks."""
    return config.pool_blocks * len(groups) // (len(config.groups) + (config.encoder == "cross"))


def memory_on_offer(config: Config, layout: Layout) -> Blocks:
    """Start-up checks the memory, whatever pool the operator forces."""
    return memory(config, layout.groups)


def common_limits(layout: Layout) -> str | None:
    """What all three releases ask of the limits."""
    if layout.token_budget < layout.max_running:
        return "the token budget is below the limit on running requests"
    if layout.whole_prompts and layout.token_budget < layout.max_model_len:
        return "with chunked prefill off, the token budget must cover the model length"
    if layout.long_prefill_threshold > layout.max_model_len:
        return "the long-prefill threshold is above the model length"
    if layout.token_budget < whole_item(layout):
        return "the token budget is below an item that stays whole"
    if whole_item(layout) and layout.caches_states:
        return "Mamba alignment must be free to split media"
    if layout.max_adapters and layout.drafts and layout.token_budget < layout.max_running * (1 + layout.drafts):
        return "with adapters, the token budget must cover the drafts of all running requests"
    if (layout.max_adapters or layout.pipeline_stages > 1) and all(group.kind == "mamba" for group in layout.groups):
        return "a model with only Mamba layers takes neither adapters nor a pipeline"
    return None


def _older_limits(layout: Layout) -> str | None:
    if uses_eagle(layout) and layout.pipeline_stages > 1:
        return "EAGLE does not run in a pipeline"
    if layout.drafter == "ngram" and layout.steps_in_flight > 1:
        return "async scheduling needs a drafter that runs a model"
    if layout.caches_states and (layout.whole_prompts or 0 < layout.long_prefill_threshold < layout.block_size):
        return "Mamba alignment needs chunked prefill, with a threshold of at least a block"
    return common_limits(layout)


def plain_alignment_only(layout: Layout) -> str | None:
    """Mamba states are cached with neither drafts nor overlapping steps, but under any budget."""
    if layout.caches_states and (layout.drafts > 0 or layout.steps_in_flight > 1):
        return "Mamba alignment takes neither drafts nor async scheduling"
    return _older_limits(layout)


def block_within_budget(layout: Layout) -> str | None:
    """To cache Mamba states, the budget and the threshold must each cover a block."""
    if layout.caches_states and layout.token_budget < layout.block_size:
        return "Mamba alignment needs a budget of at least a block"
    return _older_limits(layout)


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
    return blocks_for(layout.token_budget if group.kind == "cross" else length, group.block_size)


def first_group_only(layout: Layout) -> Blocks:
    """The capacity check counts the first cache group, and takes the null block for a usable one."""
    return reserved_blocks(layout, layout.groups[0], steps=1)


def all_groups_and_null_block(layout: Layout) -> Blocks:
    """The capacity check counts every group, every step in flight, and the null block."""
    return 1 + sum(reserved_blocks(layout, group, layout.steps_in_flight) for group in layout.groups)
