"""The reference's buckets under the rules of particular commits of vllm-gaudi, known faults included."""

from collections.abc import Iterable, Iterator
from math import ceil

from kvspec.buckets.reference import gaudi_ranges, rules
from kvspec.buckets.reference.rules import SOUND_BUCKETS, BucketRules, Values
from kvspec.buckets.spec.config import BucketConfig
from kvspec.buckets.spec.lookup import look_up
from kvspec.buckets.spec.shapes import Blocks, Phase, Shape, Tokens
from kvspec.spec.arithmetic import blocks_for, round_up
from kvspec.spec.errors import KvspecError, Unsupported


def linear_only(config: BucketConfig) -> None:
    """The profile has the linear strategy alone, and takes any budget."""
    if config.strategy != "linear" and not config.bucket_file:
        raise Unsupported("this profile has only the linear strategy")


def when_padding_aware(config: BucketConfig) -> bool:
    """Only the padding-aware strategy has limits on padding."""
    return config.strategy == "padding-aware"


def with_edges(config: BucketConfig, phase: Phase, values: Values) -> Iterator[Shape]:
    """Contiguous decodes get the whole pool. In a long model, the largest context becomes what each query leaves."""
    if phase == "decode":
        blocks = values["DECODE_BLOCK"]
        if config.contiguous and blocks[-1] < config.pool_blocks:
            blocks = [*blocks, config.pool_blocks]
        yield from rules.grid(config, phase, values | {"DECODE_BLOCK": blocks})
        return
    top, cap = max(values["PROMPT_CTX"]), config.variables.get("VLLM_PROMPT_CTX_BUCKET_MAX")
    edges: dict[int, Blocks] = {}
    for bucket in rules.grid(config, phase, values):
        if bucket.blocks == top and config.max_model_len >= gaudi_ranges.LONG_CONTEXT:
            edge = (config.max_model_len - bucket.query) // config.block_size
            if edge >= 0 and (cap is None or edge < cap):
                edges[bucket.sequences] = edge
            bucket = bucket._replace(blocks=edges.get(bucket.sequences, top))
        yield bucket


def fits_the_length(query: Tokens, context: Blocks, block: Tokens, length: Tokens) -> bool:
    return query + context * block <= length


def padded_within_the_length(config: BucketConfig, phase: Phase, candidates: list[Shape]) -> Iterable[Shape]:
    """A prompt's padded query and context together fit the model length. Mamba decodes count whole blocks only."""
    block, length = config.block_size, config.max_model_len
    if phase == "prompt":
        return (each for each in _within_budget(config, candidates) if fits_the_length(*each[1:], block, length))
    if config.mamba_chunk:
        return _trimmed(config, candidates, length // block)
    return candidates if config.contiguous else _trimmed(config, candidates, config.blocks_per_request)


def each_within_the_length(config: BucketConfig, phase: Phase, candidates: list[Shape]) -> Iterable[Shape]:
    """A prompt's padded query fits the model length, and so does its context."""
    length, context = config.max_model_len, blocks_for(config.max_model_len - 1, config.block_size)
    if phase == "prompt":
        return (each for each in _within_budget(config, candidates) if each.query <= length and each.blocks <= context)
    return candidates if config.contiguous else _trimmed(config, candidates, config.blocks_per_request)


def _within_budget(config: BucketConfig, candidates: list[Shape]) -> Iterable[Shape]:
    return (each for each in candidates if each.sequences * each.query <= config.token_budget)


def _trimmed(config: BucketConfig, candidates: list[Shape], per_sequence: Blocks) -> Iterable[Shape]:
    kept = (each for each in candidates if config.contiguous or each.sequences <= each.blocks)
    return (each._replace(blocks=min(each.blocks, each.sequences * per_sequence)) for each in kept)


def falls_back_within_the_pool(config: BucketConfig, phase: Phase, buckets: list[Shape], shape: Shape) -> Shape:
    """A miss is rounded up coarsely, and its blocks are cut to the pool's size."""
    return look_up(buckets, shape) or _fallback(config, shape, 32, config.pool_blocks)


def cuts_to_the_largest_bucket(config: BucketConfig, phase: Phase, buckets: list[Shape], shape: Shape) -> Shape:
    """A decode with more blocks than any bucket is looked up as if it had no more."""
    if phase == "decode":
        most = max(bucket.blocks for bucket in buckets)
        shape = shape._replace(blocks=min(shape.blocks, most))
    else:
        most = blocks_for(config.max_model_len - 1, config.block_size)
    return look_up(buckets, shape) or _fallback(config, shape, max(32, config.mamba_chunk), most)


def _fallback(config: BucketConfig, shape: Shape, query_step: Tokens, most_blocks: Blocks) -> Shape:
    def coarse(value: int, step: int, most: int) -> int:
        return min(most, round_up(value, step * ceil(value ** (1 / 3))) if value > 1 else value)

    return Shape(*map(coarse, shape, (2, query_step, 32), (config.max_running, config.token_budget, most_blocks)))


NEWEST = "vllm-gaudi-091bbadd"
BUCKET_RULE_SETS = {
    "buckets": SOUND_BUCKETS,
    "vllm-gaudi-b42e6ae4": BucketRules(
        require_served=linear_only,
        ranges=gaudi_ranges.capped_at_the_pool,
        values=gaudi_ranges.thinned_steps,
        grid=with_edges,
        filtered=padded_within_the_length,
        find=falls_back_within_the_pool,
    ),
    NEWEST: BucketRules(
        ranges=gaudi_ranges.by_strategy,
        values=gaudi_ranges.values_by_strategy,
        limits_padding=when_padding_aware,
        grid=with_edges,
        filtered=each_within_the_length,
        find=cuts_to_the_largest_bucket,
    ),
}


def bucket_profile(name: str) -> BucketRules:
    if name not in BUCKET_RULE_SETS:
        raise KvspecError(f"there is no profile {name!r}. Those with buckets are {', '.join(BUCKET_RULE_SETS)}")
    return BUCKET_RULE_SETS[name]
