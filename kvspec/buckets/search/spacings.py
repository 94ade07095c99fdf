"""Ways to space the buckets of one phase, as variables."""

from collections.abc import Iterator
from itertools import pairwise, product
from math import log
from typing import NamedTuple

from kvspec.buckets.reference.rules import ceilings
from kvspec.buckets.spec.config import BucketConfig
from kvspec.buckets.spec.ranges import DIMENSIONS, Dimension, Range
from kvspec.buckets.spec.shapes import Phase
from kvspec.spec.arithmetic import blocks_for, round_up

Variables = dict[str, int]

STEP_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128)
PERCENTS = (50, 40, 33, 25, 20, 15, 10, 5)
TRIES = 8


class _Spacing(NamedTuple):
    size: int
    roughness: float
    variables: Variables


def spacings(config: BucketConfig, phase: Phase, cap: int) -> list[Variables]:
    """The smallest grid, and the finest that may fit the cap. The sizes are estimates, since filters drop some."""
    sides = [list(_of(config, name)) for name in DIMENSIONS[phase].values() if name != "PROMPT_BS"]
    grids = [
        _Spacing(a.size * b.size, a.roughness + b.roughness, a.variables | b.variables) for a, b in product(*sides)
    ]
    smallest, *rest = sorted(grids, key=lambda grid: grid[:2])
    finer = [smallest]
    for grid in rest:
        if grid.size < cap and grid.roughness < finer[-1].roughness:
            finer.append(grid)
    # The other phase needs its share of the cap, so a try must be well below the one before it.
    kept = [finer.pop()]
    while finer and len(kept) < TRIES:
        if (grid := finer.pop()).size < 0.85 * kept[-1].size:
            kept.append(grid)
    return [grid.variables for grid in [smallest, *kept]]


def _of(config: BucketConfig, dimension: Dimension) -> Iterator[_Spacing]:
    top, is_linear = ceilings(config)[dimension], config.strategy == "linear"
    units = {"PROMPT_QUERY": config.mamba_chunk or config.block_size, "DECODE_BLOCK": 8}
    unit = min(top, units.get(dimension, 1))
    for span in _even(dimension, top, unit) if is_linear else _growing(dimension, top, unit):
        parts = {"MIN": span.minimum, "STEP": span.step, "MAX": span.maximum}
        parts |= {} if is_linear else {"PAD_MAX": 0, "PAD_PERCENT": span.pad_percent}
        # The plugin's linear strategy does not double up from 0.
        values = list(range(0, top + 1, span.step)) if is_linear and not span.minimum else span.values()
        variables = {f"VLLM_{dimension}_BUCKET_{part}": value for part, value in parts.items()}
        yield _Spacing(len(values), _roughness(values), variables)


def _even(dimension: Dimension, top: int, unit: int) -> Iterator[Range]:
    for count in STEP_COUNTS:
        step = min(top, round_up(int(blocks_for(top, count)), unit))
        # The plugin's linear ranges stop at the last whole step, and only decode blocks may end past their top.
        while dimension != "DECODE_BLOCK" and top % step:
            step = min(top, step + unit)
        if dimension == "PROMPT_CTX":
            # In a long model the plugin lowers the last context, so that must be one which is not needed.
            yield Range(0, step, top + step)
        else:
            yield from (Range(least, step, round_up(top, step)) for least in (unit, step))


def _growing(dimension: Dimension, top: int, unit: int) -> Iterator[Range]:
    yield Range(top, top, top)
    yield from (Range(0 if dimension == "PROMPT_CTX" else unit, unit, top, pad_percent=each) for each in PERCENTS)


def _roughness(values: list[int]) -> float:
    """The mean share of padding in one dimension, up to a factor."""
    edges = [max(0.5, value) for value in [0, *values]]
    return sum(log(high / low) - 1 + low / high for low, high in pairwise(edges)) / log(2 * edges[-1] + 1)
