"""How vLLM's releases size a request's part of a step."""

from kvspec.profiles.startup import uses_eagle
from kvspec.reference.request import Chunk
from kvspec.reference.sizing import Ask
from kvspec.spec.arithmetic import Tokens, round_down, state_column
from kvspec.spec.layout import Layout


def never_shortens_a_chunk(layout: Layout) -> Tokens:
    """A chunk is not shortened to fit the pool."""
    return layout.token_budget


def share_for_every_seat(layout: Layout, tokens_taken: Tokens, requests_taken: int) -> Tokens:
    """The drafter's share comes off for as many requests as may run, however few do."""
    # A remainder of exactly nothing is taken for an unset limit.
    return (layout.token_budget - layout.draft_slots * layout.max_running or layout.token_budget) - tokens_taken


def threshold_always(layout: Layout, alone: bool) -> Tokens:
    """The long-prefill threshold applies even with chunked prefill off."""
    return layout.long_prefill_threshold


def threshold_in_company(layout: Layout, alone: bool) -> Tokens:
    """The long-prefill threshold applies with chunked prefill on, and is waived for a request that is alone."""
    return layout.long_prefill_threshold if layout.chunked_prefill and not alone else 0


def pads_like_a_decode(layout: Layout, ask: Ask) -> Tokens:
    """A request with one token to compute is admitted with a full set of empty drafts, so that a batch of decodes
    stays uniform."""
    joins_decodes = ask.prefills == 0 and (ask.decodes > 0 or ask.start > 0)
    fits = ask.start + 1 + layout.drafts < layout.max_model_len
    return layout.drafts if ask.wanted == 1 and joins_decodes and fits else 0


def room_up_to_the_threshold(layout: Layout, ask: Ask, budget: Tokens) -> bool:
    """With chunked prefill off, a prompt waits for a step with room for as much of it as the threshold allows."""
    return not layout.whole_prompts or min(ask.wanted, layout.long_prefill_threshold or ask.wanted) <= budget


def room_for_padding(layout: Layout, ask: Ask, budget: Tokens) -> bool:
    """A padded request waits for a step with room for all of it, as does a prompt with chunked prefill off."""
    is_padded = ask.start + ask.wanted > ask.known
    return ask.wanted <= budget or (layout.chunked_prefill and not is_padded)


def whole_blocks_only(layout: Layout, ask: Ask, count: Tokens) -> Tokens:
    """Up to the last edge worth caching, a Mamba chunk is whole blocks, even if that makes it none."""
    block = layout.block_size
    last_edge = round_down(ask.known, block) - (block if uses_eagle(layout) else 0)
    if ask.start >= min(last_edge, ask.known - 1):
        return count
    return round_down(count, block) if ask.start + count < last_edge else last_edge - ask.start


def whole_blocks_until_first_output(layout: Layout, ask: Ask, count: Tokens) -> Tokens:
    """A Mamba chunk is whole blocks, even if that makes it none, unless the request resumes with output."""
    return count if ask.outputs > 0 else whole_blocks_only(layout, ask, count)


def part_blocks_under_short_limits(layout: Layout, ask: Ask, count: Tokens) -> Tokens:
    """A Mamba chunk stops at each edge whose state is worth caching. It may stop short of an edge only if the
    configured limits are below a block."""
    block, start, end = layout.block_size, ask.start, ask.start + count
    prefill_end = ask.known - 1 if ask.outputs > 0 else ask.known
    limits_cover_a_block = layout.token_budget >= block and not 0 < layout.long_prefill_threshold < block
    if start < prefill_end:
        if end < prefill_end and (limits_cover_a_block or round_down(end, block) > start):
            end = round_down(end, block)
        for stop in (round_down(start + block - 1, block), round_down(ask.known - 1, block), ask.fork):
            if start < stop < end:
                end = stop
    is_cut_padding = ask.admitted and ask.known < end < start + ask.wanted
    return 1 if is_cut_padding else max(0, end - start)


def state_table_never_shrinks(layout: Layout, chunk: Chunk) -> None:
    """The engine dies if a cached Mamba step ends in an earlier block than the one before it, after rejected drafts."""
    for group, table in zip(layout.groups, chunk.request.tables, strict=True):
        if group.kind == "mamba" and len(table) > state_column(chunk.end, group.block_size) + 1 + layout.drafts:
            raise AssertionError("a Mamba table is longer than its step needs")


def padding_is_never_cut(layout: Layout, chunk: Chunk) -> None:
    """The engine dies if the threshold cuts a padded admission, unless Mamba alignment drops the padding."""
    if chunk.admitted and len(chunk.drafts) < len(chunk.request.drafts) and not layout.caches_states:
        raise AssertionError("a padded admission has lost some of its drafts")
