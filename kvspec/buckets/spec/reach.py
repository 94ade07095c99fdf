"""The shapes that a scheduler can produce. These functions run on Z3's integers as they stand."""

from dataclasses import dataclass, replace

from kvspec.buckets.spec.config import BucketConfig
from kvspec.buckets.spec.shapes import Blocks, Phase, References, Sequences, Shape, Tokens
from kvspec.spec.arithmetic import blocks_for, round_up


@dataclass(frozen=True)
class Limits:
    block: Tokens
    longest: Tokens
    """The most tokens of one request that are computed. Its last token is only sampled."""
    budget: Tokens
    seats: Sequences
    pool: Blocks
    """Without the null block."""
    prefix_cache: bool = False
    contiguous: bool = False
    prompts: Sequences = 1
    """The most in one batch."""
    chunk_unit: Tokens = 1
    """A chunk that does not end its prompt ends on a multiple of this."""
    crowding: Tokens = 0
    """How much of a step's budget other requests can take from a prompt."""


def sure_limits(config: BucketConfig) -> Limits:
    """Every shape within these has a scenario that produces it."""
    limits = Limits(
        block=config.block_size,
        longest=config.max_model_len - 1,
        budget=config.token_budget,
        seats=config.max_running,
        pool=config.pool_blocks - 1,
        prefix_cache=config.prefix_cache,
        contiguous=config.contiguous,
        prompts=1 if config.mamba_chunk else config.max_prompts,
        chunk_unit=config.mamba_chunk if config.mamba_chunk and config.prefix_cache else 1,
    )
    return replace(limits, crowding=_room_beside_a_request(limits))


def outer_limits(config: BucketConfig) -> Limits:
    """No scenario produces a shape outside these. They allow a prompt of the whole model length, as in pooling."""
    return replace(sure_limits(config), longest=config.max_model_len, chunk_unit=1, crowding=config.token_budget)


def _room_beside_a_request(limits: Limits) -> Tokens:
    each: Blocks = blocks_for(limits.longest, limits.block)
    whole, rest = divmod(limits.pool - each, each)
    return min((limits.seats - 1) * limits.longest, whole * limits.longest + rest * limits.block)


def least_computed(limits: Limits, context: Blocks) -> Tokens:
    """The earliest start of a chunk with at least so many blocks of context."""
    if context == 0:
        return 0
    earliest = (context - 1) * limits.block + 1
    # Alone, a prompt is cut at multiples of the budget. Company moves the cuts forward.
    cut = max(earliest, round_up(earliest, limits.budget) - limits.crowding)
    start = min(cut, context * limits.block) if limits.prefix_cache else cut
    return start if limits.chunk_unit == 1 else round_up(start, limits.chunk_unit)


def longest_query(limits: Limits, context: Blocks) -> Tokens:
    """Of a prompt that is alone in its batch. Below 1, no chunk has this context."""
    start = least_computed(limits, context)
    return min(limits.budget, limits.longest - start) if start <= context * limits.block else 0


def most_sequences(limits: Limits) -> Sequences:
    return min(limits.seats, limits.budget, limits.pool)


def longest_in_batch(limits: Limits, sequences: Sequences) -> Tokens:
    """Each of the other prompts takes a token and a block at least."""
    others = sequences - 1
    return min(limits.longest, limits.budget - others, (limits.pool - others) * limits.block)


def shared_blocks(limits: Limits, sequences: Sequences) -> Blocks:
    """The longest prefix that decoding requests can share. Each needs a block of its own, and two tokens in it."""
    return min((limits.longest - 2) // limits.block, limits.pool - sequences) if limits.prefix_cache else 0


def fewest_decode_blocks(limits: Limits, sequences: Sequences) -> Blocks:
    return sequences + 1 if limits.contiguous else sequences


def most_decode_blocks(limits: Limits, sequences: Sequences) -> Blocks | References:
    if limits.contiguous:
        # Freed blocks go to the back of the queue, so in time one short request holds the last.
        return limits.pool + 1
    full_length = sequences * blocks_for(limits.longest, limits.block)
    return min(full_length, limits.pool + (sequences - 1) * shared_blocks(limits, sequences))


def is_reachable(limits: Limits, phase: Phase, shape: Shape) -> bool:
    sequences, query, blocks = shape
    if not (1 <= sequences <= most_sequences(limits) and query >= 1 and blocks >= 0):
        return False
    if phase == "decode":
        return query == 1 and fewest_decode_blocks(limits, sequences) <= blocks <= most_decode_blocks(limits, sequences)
    if sequences == 1:
        return query <= longest_query(limits, blocks)
    # A prompt with context is never batched with another.
    return sequences <= limits.prompts and blocks == 0 and query <= longest_in_batch(limits, sequences)
