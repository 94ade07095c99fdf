"""Is each release's start-up rule sufficient, and is it needed? These speak of the profiles."""

from dataclasses import replace

from kvspec.profiles import PROFILES, chunks, startup
from kvspec.profiles.bookkeeping import uses_eagle
from kvspec.proofs.layouts import FULL, WINDOW, count_when_first
from kvspec.proofs.liveness import blocks_for_chunk, fits, gets_a_token, pool, step_layout
from kvspec.reference.limits import Limits
from kvspec.solver.edits import Edit
from kvspec.solver.symbolic import assume
from kvspec.solver.theorem import theorem
from kvspec.spec.layout import Layout

V16, V18, V35 = PROFILES["vllm-0.16.0"], PROFILES["vllm-0.18.0"], PROFILES["vllm-0.35.0"]


def with_states(block: int, length: int, budget: int, threshold: int = 0, **more: int) -> Layout:
    return step_layout(mamba=True, block=block, length=length, budget=budget, threshold=threshold, **more)


def longest_prompt_stalls(limits: Limits) -> bool:
    return count_when_first(limits, start=0, known=limits.layout.max_model_len - 1, admitted=True) == 0


def alignment_can_progress(given: Layout) -> bool:
    """The weakest start-up rule under which rounding down to whole blocks never stalls a lone request.

    What is left of the budget and the threshold must cover a block, unless no prompt is long enough to be rounded.
    """
    limit = V18.limits(given).budget_left(tokens=0, requests=0)
    if given.long_prefill_threshold > 0:
        limit = min(limit, given.long_prefill_threshold)
    shortest_rounded = given.block_size * (2 if uses_eagle(given) else 1)
    return limit >= given.block_size or (limit >= 1 and given.max_model_len <= shortest_rounded)


@theorem(twin=Edit(startup.PlainAlignmentOnly.refusal, "layout.drafts > 0", "layout.drafts >= 0"))
def vllm_0_16_accepts_a_budget_that_stalls(block: int, length: int, budget: int) -> bool:
    """vLLM 0.16.0 accepts every budget below the Mamba block size, and the longest prompt then gets no token."""
    assume(budget < block, length > block)
    given = with_states(block, length, budget)
    return V16.limits(given).refusal() is None and longest_prompt_stalls(V16.limits(given))


@theorem(twin=Edit(startup.BlockWithinBudget.refusal, ".block_size", ".block_size - 1"))
def block_within_budget_suffices_without_a_share(
    block: int, length: int, budget: int, threshold: int, lookahead: int, start: int, known: int, admitted: int
) -> bool:
    """With the other rules of vLLM 0.18.0, `block_size <= max_num_batched_tokens` gives a lone request a token,
    without drafts or with a drafter that takes no share of the budget."""
    given = with_states(block, length, budget, threshold, drafts=lookahead, lookahead=lookahead)
    return gets_a_token(V18, given, start, known, admitted)


@theorem(twin=Edit(chunks.ShareForEverySeat.budget_left, "layout.draft_slots * layout.max_running", "0"))
def block_within_budget_fails_with_a_share(block: int, length: int, budget: int, drafts: int, seats: int) -> bool:
    """With a draft model it does not suffice. vLLM 0.18.0 accepts every budget from one block up to a block plus
    `max_num_seqs`, exclusive, and the longest prompt then gets no token."""
    assume(drafts >= 1, seats >= 1, seats < block, budget >= block, budget < block + seats, length > block)
    given = replace(with_states(block, length, budget, drafts=drafts, lookahead=drafts, share=1), max_running=seats)
    return V18.limits(given).refusal() is None and longest_prompt_stalls(V18.limits(given))


@theorem(
    twin=Edit(alignment_can_progress, "limit >= given.block_size", "limit >= given.block_size - 1"),
    converse="weakest_alignment_rule_is_needed",
)
def weakest_alignment_rule_suffices(
    block: int, length: int, budget: int, threshold: int, lookahead: int, share: int, seats: int, start: int, known: int
) -> bool:
    """With the chunks of vLLM 0.18.0, a lone request gets a token if the threshold, and the budget less the drafter's
    share, each cover a block; or if they leave a token and the model length is at most a block (two under EAGLE)."""
    assume(seats >= 1, start >= 0, start < known, known < length)
    given = with_states(block, length, budget, threshold, drafts=lookahead, lookahead=lookahead, share=share)
    given = replace(given, max_running=seats)
    assume(alignment_can_progress(given))
    return count_when_first(V18.limits(given), start=start, known=known, admitted=False) >= 1


@theorem(twin=Edit(alignment_can_progress, "<= shortest_rounded", "< shortest_rounded"))
def weakest_alignment_rule_is_needed(
    block: int, length: int, budget: int, threshold: int, lookahead: int, share: int, seats: int
) -> bool:
    """Otherwise the longest prompt gets no token, so no weaker rule suffices."""
    assume(seats >= 1)
    given = with_states(block, length, budget, threshold, drafts=lookahead, lookahead=lookahead, share=share)
    given = replace(given, max_running=seats)
    assume(not alignment_can_progress(given))
    return longest_prompt_stalls(V18.limits(given))


@theorem(twin=Edit(startup.BlockWithinBudget.refusal, "< self.layout.block_size", "< 1"))
def block_within_budget_is_not_always_needed(block: int, length: int, budget: int) -> bool:
    """vLLM 0.18.0 refuses a budget below the block size even where the model length is at most a block."""
    assume(budget < block, length <= block)
    given = with_states(block, length, budget)
    return V18.limits(given).refusal() is not None and alignment_can_progress(given)


@theorem(twin=Edit(chunks.PartBlocksUnderShortLimits.align, "layout.token_budget >= block", "True"))
def vllm_0_35_needs_no_alignment_rule_without_drafts(
    block: int, length: int, budget: int, whole: int, start: int, known: int, admitted: int
) -> bool:
    """vLLM 0.35.0 has no such start-up rule. Without drafts a lone request still gets a token."""
    return gets_a_token(V35, with_states(block, length, budget, whole=whole), start, known, admitted)


@theorem(twin=Edit(startup.FirstGroupOnly.least_pool, "return ", "return 1 + "))
def older_capacity_check_is_needed_but_a_block_short(block: int, length: int) -> bool:
    """For full attention, the least pool that vLLM 0.16.0 and 0.18.0 accept is one block less than the longest
    prompt needs, unless the model length is one token past a block edge."""
    assume(block >= 2)
    assume(length % block != 1)
    given = pool((FULL,), block, 1, length, length, 0, 1)
    both = (V16.limits(given), V18.limits(given))
    return all(blocks_for_chunk(limits, 0, length - 1) == limits.least_pool() + 1 for limits in both)


@theorem(
    twin=Edit(startup.AllGroupsAndNullBlock.least_pool, "1 + sum", "sum"), converse="capacity_check_of_0_35_is_needed"
)
def capacity_check_of_0_35_suffices_without_lookahead(
    kind: int, block: int, span: int, length: int, budget: int, blocks: int, chunks_done: int, known: int
) -> bool:
    """With one step in flight and no lookahead, a lone request's chunks fit any pool that vLLM 0.35.0 accepts."""
    return fits(V35.limits(pool((kind,), block, span, length, budget, 0, blocks)), chunks_done, known)


@theorem(twin=Edit(startup.AllGroupsAndNullBlock.least_pool, "1 + sum", "2 + sum"))
def capacity_check_of_0_35_is_needed(block: int, length: int) -> bool:
    """For full attention, the longest prompt needs all of the least pool that vLLM 0.35.0 accepts, unless the model
    length is one token past a block edge."""
    assume(block >= 2)
    assume(length % block != 1)
    limits = V35.limits(pool((FULL,), block, 1, length, length, 0, 1))
    return blocks_for_chunk(limits, 0, length - 1) == limits.least_pool()


@theorem(twin=Edit(startup.reserved_blocks, "group.span - 1 + in_flight", "group.span + 2 * in_flight"))
def capacity_check_of_0_35_fails_with_lookahead(
    block: int, length: int, budget: int, lookahead: int, done: int
) -> bool:
    """If a chunk's window starts on the last slot of a block, a lookahead of more than a block overflows the least
    pool that vLLM 0.35.0 accepts for that window."""
    span = done * budget - block + 2
    assume(lookahead > block, budget > lookahead, done >= 1, length > (done + 1) * budget + lookahead)
    limits = V35.limits(pool((WINDOW,), block, span, length, budget, lookahead, 1))
    return limits.refusal() is None and blocks_for_chunk(limits, done, length - 1) > limits.least_pool()
