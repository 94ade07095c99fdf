"""The arithmetic means what its names say."""

from kvspec.proofs.layouts import cache_group
from kvspec.solver.edits import Edit
from kvspec.solver.symbolic import assume
from kvspec.solver.theorem import theorem
from kvspec.spec.arithmetic import blocks_for, round_down, state_column
from kvspec.spec.chunks import aligned_chunk, chunk_size
from kvspec.spec.layout import GroupLayout


@theorem(twin=Edit(blocks_for, "tokens + block - 1", "tokens"))
def blocks_cover_their_tokens(tokens: int, block: int) -> bool:
    """`blocks_for` gives the fewest blocks that hold the tokens, and a Mamba state is in the last of them."""
    assume(tokens >= 0, block >= 1)
    blocks = blocks_for(tokens, block)
    return (blocks - 1) * block < tokens <= blocks * block and state_column(tokens, block) == blocks - 1


@theorem(twin=Edit(GroupLayout.first_read, "position - 1", "position"))
def each_kind_reads_its_own_span(kind: int, block: int, span: int, position: int) -> bool:
    """A token reads everything, its window or its chunk up to itself, or the state that the token before left."""
    assume(position >= 0)
    group = cache_group(kind, block, span)
    read = position - group.first_read(position) + 1
    if group.kind == "chunked-local":
        return read == position % span + 1
    return read == min(position + 1, {"full": position + 1, "window": span, "mamba": 2}[group.kind])


@theorem(
    twin=Edit(chunk_size, "length - 1 - start", "length - start"),
    backs=("step-limits:budget", "step-limits:model-length"),
)
def chunk_is_the_most_that_the_limits_allow(wanted: int, start: int, budget: int, threshold: int, length: int) -> bool:
    """A chunk keeps the budget, the threshold and the model length, and one more token would not."""
    assume(threshold >= 0)

    def allowed(count: int) -> bool:
        return count <= wanted and count <= budget and start + count < length and not 0 < threshold < count

    count = chunk_size(wanted, start, budget, threshold, length)
    assume(count >= 0)
    return allowed(count) and not allowed(count + 1)


@theorem(
    twin=Edit(aligned_chunk, "edge - start if edge > start else count", "edge - start"), backs=("progress:zero-tokens",)
)
def aligned_chunk_is_never_empty(start: int, count: int, known: int, block: int) -> bool:
    """An aligned chunk has a token, and ends on the last block edge that a later request could hit, if any."""
    assume(start >= 0, count >= 1, known >= 1, block >= 1)
    aligned = aligned_chunk(start, count, known, block)
    next_edge, reach = round_down(start, block) + block, min(start + count, known - 1)
    if next_edge > reach:
        return aligned == count
    return aligned >= 1 and (start + aligned) % block == 0 and start + aligned <= reach < start + aligned + block
