"""How many tokens one request gets in a step."""

from kvspec.spec.arithmetic import Position, Tokens, round_down


def chunk_size(wanted: Tokens, start: Position, budget: Tokens, threshold: Tokens, length: Tokens) -> Tokens:
    """What a request wants, cut to the budget, the long-prefill threshold and the model length."""
    # The token at the model's last position is sampled but never computed.
    count = min(wanted, budget, length - 1 - start)
    return min(count, threshold) if threshold > 0 else count


def aligned_chunk(start: Position, count: Tokens, known: Tokens, block: Tokens) -> Tokens:
    """Ends a chunk on the last block edge in it, so that the Mamba state there can be cached.

    A chunk that reaches no edge is kept as it is. Rounding it down to nothing would stall the request.
    """
    edge = round_down(min(start + count, known - 1), block)
    return edge - start if edge > start else count
