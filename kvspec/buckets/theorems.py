"""Three questions from the review of vllm-gaudi PR 1086: `ceil` or floor, a cap at the pool's size, and the unit."""

from kvspec.buckets.reference.profiles import fits_the_length
from kvspec.buckets.spec.reach import Limits, is_reachable, least_computed, most_decode_blocks, shared_blocks
from kvspec.buckets.spec.shapes import Shape
from kvspec.solver.edits import Edit
from kvspec.solver.symbolic import assume, compare_multiples
from kvspec.solver.theorem import theorem
from kvspec.spec.arithmetic import blocks_for


@theorem(twin=Edit(fits_the_length, "<= length", "< length"))
def floor_is_the_last_context_that_the_filter_keeps(length: int, query: int, block: int, context: int) -> bool:
    """The PR's filter keeps a context exactly up to the floor of (length - query) / block."""
    assume(block >= 1, query >= 1, length >= query)
    floor = (length - query) // block
    compare_multiples(context, floor, by=block)
    return fits_the_length(query, context, block, length) == (context <= floor)


@theorem(twin=Edit(fits_the_length, "<= length", "<= length + block"))
def ceil_loses_the_last_context(length: int, query: int, block: int, step: int, context: int) -> bool:
    """If a range ends at the `ceil` and its steps miss the floor, all that the filter keeps is below the floor."""
    assume(block >= 1, query >= 1, length >= query, step >= 1)
    floor, ceil = (length - query) // block, blocks_for(length - query, block)
    assume(floor < ceil, floor % step != 0, context % step == 0 or context == ceil)
    return not fits_the_length(query, context, block, length) or context < floor


@theorem(
    twin=Edit(least_computed, "(context - 1) * limits.block", "context * limits.block"),
    backs=("bucket-coverage:prompt-with-context",),
)
def neither_reaches_the_last_chunk(length: int, query: int, block: int, budget: int) -> bool:
    """If other requests can fill a step, a prompt's last token can come alone, and the filter drops its bucket."""
    assume(block >= 3, query >= block, length >= 3, budget >= 1)
    limits = Limits(block, length - 1, budget, seats=budget, pool=length, crowding=budget)
    context = blocks_for(length - 2, block)
    return is_reachable(limits, "prompt", Shape(1, 1, context)) and not fits_the_length(query, context, block, length)


@theorem(twin=Edit(shared_blocks, "else 0", "else 1"), backs=("bucket-feasible:unused",))
def unshared_blocks_stay_within_the_pool(
    block: int, longest: int, seats: int, pool: int, contiguous: int, sequences: int, blocks: int
) -> bool:
    """Without prefix caching, no decode asks for more than the pool and its null block, in either attention mode."""
    assume(block >= 1, longest >= 1)
    limits = Limits(block, longest, seats, seats, pool, contiguous=contiguous > 0)
    assume(is_reachable(limits, "decode", Shape(sequences, 1, blocks)))
    return blocks <= pool + 1


@theorem(twin=Edit(most_decode_blocks, "(sequences - 1) *", "0 *"), backs=("bucket-coverage:decode",))
def shared_blocks_pass_the_pool(block: int, each: int, sequences: int) -> bool:
    """Requests that share all but their last block ask for all of their tables, which is more than the pool holds."""
    assume(block >= 3, each >= 2, sequences >= 2)
    pool = each + sequences - 1
    limits = Limits(block, each * block - 1, sequences, sequences, pool, prefix_cache=True)
    return is_reachable(limits, "decode", Shape(sequences, 1, sequences * each)) and sequences * each > pool


@theorem(
    twin=Edit(most_decode_blocks, "blocks_for(limits.longest, limits.block)", "limits.longest"),
    backs=("bucket-coverage:decode",),
)
def decode_dimension_counts_blocks(
    block: int, longest: int, seats: int, pool: int, cache: int, sequences: int, blocks: int
) -> bool:
    """A non-contiguous decode asks for no more than its requests' tokens in blocks, so never for a count of tokens."""
    assume(block >= 2, longest >= 2)
    limits = Limits(block, longest, seats, seats, pool, prefix_cache=cache > 0)
    assume(is_reachable(limits, "decode", Shape(sequences, 1, blocks)))
    return blocks <= sequences * blocks_for(longest, block) < sequences * longest
