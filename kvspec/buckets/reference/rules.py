"""The sound rules for buckets, each a pure function. A twin or a profile replaces some of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import product

from kvspec.buckets.spec import lookup, reach
from kvspec.buckets.spec.config import BucketConfig
from kvspec.buckets.spec.ranges import Dimension, Range
from kvspec.buckets.spec.shapes import Phase, Shape
from kvspec.spec.arithmetic import blocks_for, round_up
from kvspec.spec.errors import Refused

Ranges = dict[Dimension, Range]
Values = dict[Dimension, list[int]]


def require_served(config: BucketConfig) -> None:
    """A step's budget is a whole number of Mamba chunks."""
    if config.mamba_chunk and config.token_budget % config.mamba_chunk:
        raise Refused(f"the token budget is no multiple of the Mamba chunk size {config.mamba_chunk}")


def ceilings(config: BucketConfig) -> dict[Dimension, int]:
    limits = reach.outer_limits(config)
    seats = reach.most_sequences(limits)
    return {
        "PROMPT_BS": min(limits.prompts, seats),
        "PROMPT_QUERY": reach.longest_query(limits, 0),
        "PROMPT_CTX": blocks_for(limits.longest - 1, limits.block),
        "DECODE_BS": seats,
        "DECODE_BLOCK": max(reach.most_decode_blocks(limits, sequences) for sequences in range(1, seats + 1)),
    }


def ranges(config: BucketConfig) -> Ranges:
    """Each ends at the largest value that can occur, unless a variable ends it sooner."""
    block, percent = config.block_size, {"exponential": 50, "linear": 0, "padding-aware": 25}[config.strategy]
    starts = ((1, 1), (block, block), (0, 1), (1, 2), (block, block))
    result = {}
    for (dimension, ceiling), (minimum, step) in zip(ceilings(config).items(), starts, strict=True):
        asked = config.range_for(dimension, Range(minimum, step, ceiling, pad_percent=percent))
        maximum = min(asked.maximum, ceiling)
        result[dimension] = replace(asked, minimum=min(asked.minimum, maximum), maximum=maximum)
    return result


def values(config: BucketConfig, dimension: Dimension, span: Range) -> list[int]:
    """Steps within the limits on padding."""
    return span.values()


def limits_padding(config: BucketConfig) -> bool:
    """Every strategy keeps its limits."""
    return True


def grid(config: BucketConfig, phase: Phase, values: Values) -> Iterable[Shape]:
    """Every combination, with queries in whole Mamba chunks."""
    if phase == "decode":
        return map(Shape._make, product(values["DECODE_BS"], [1], values["DECODE_BLOCK"]))
    queries = [round_up(query, config.mamba_chunk or 1) for query in values["PROMPT_QUERY"]]
    return map(Shape._make, product(values["PROMPT_BS"], queries, values["PROMPT_CTX"]))


def filtered(config: BucketConfig, phase: Phase, candidates: list[Shape]) -> Iterable[Shape]:
    """Those within the budget to which some shape is looked up. A padded bucket may pass the model length."""
    fitting = [each for each in candidates if each.sequences * each.query <= config.token_budget]
    return set(fitting).difference(lookup.unused(reach.outer_limits(config), phase, fitting))


def find(config: BucketConfig, phase: Phase, buckets: list[Shape], shape: Shape) -> Shape:
    """A shape without a bucket is compiled as it is, in whole Mamba chunks."""
    chunk = config.mamba_chunk if config.mamba_chunk and phase == "prompt" else 1
    return lookup.look_up(buckets, shape) or shape._replace(query=round_up(shape.query, chunk))


@dataclass(frozen=True)
class BucketRules:
    require_served: Callable[[BucketConfig], None] = require_served
    ranges: Callable[[BucketConfig], Ranges] = ranges
    values: Callable[[BucketConfig, Dimension, Range], list[int]] = values
    limits_padding: Callable[[BucketConfig], bool] = limits_padding
    grid: Callable[[BucketConfig, Phase, Values], Iterable[Shape]] = grid
    filtered: Callable[[BucketConfig, Phase, list[Shape]], Iterable[Shape]] = filtered
    find: Callable[[BucketConfig, Phase, list[Shape], Shape], Shape] = find


SOUND_BUCKETS = BucketRules()
