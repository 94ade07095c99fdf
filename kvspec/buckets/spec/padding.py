"""How much padding a list of buckets leaves.

Traffic is unknown. A mean therefore gives each doubling of a dimension the same weight, or the largest batches
would outweigh all others: a shape weighs 1 / (sequences * query * blocks), and no context weighs as one block does.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from math import log

from kvspec.buckets.spec.lookup import Stretch
from kvspec.buckets.spec.ranges import DIMENSIONS
from kvspec.buckets.spec.shapes import Phase, Shape

_EULER = 0.5772156649015329


@dataclass(frozen=True)
class Padding:
    """Of one dimension, in its own unit."""

    worst: int
    worst_shape: Shape
    mean: float
    share: float
    """The mean share of a bucket that is padding."""


def padding_of(phase: Phase, walk: Iterable[Stretch]) -> dict[str, Padding]:
    """Over the shapes that have a bucket, for each dimension in which the buckets are not all 0 or 1."""
    varying = Shape._fields.index("query" if phase == "prompt" else "blocks")
    rows = []
    for first, last, bucket in walk:
        if bucket:
            fixed = first.sequences * (max(1, first.blocks) if phase == "prompt" else 1)
            span = _harmonic(last[varying]) - _harmonic(first[varying] - 1)
            rows.append((first, bucket, span / fixed, (last[varying] - first[varying] + 1) / span))
    total, result = sum(weight for _, _, weight, _ in rows), {}
    for index, field in enumerate(Shape._fields):
        if field not in DIMENSIONS[phase] or all(bucket[index] <= 1 for _, bucket, _, _ in rows):
            continue
        mean = share = 0.0
        for first, bucket, weight, middle in rows:
            spare = weight * (bucket[index] - (middle if index == varying else first[index]))
            mean, share = mean + spare, share + spare / max(1, bucket[index])
        first, bucket, _, _ = max(rows, key=lambda row: row[1][index] - row[0][index])
        result[field] = Padding(bucket[index] - first[index], first, max(0, mean / total), max(0, share / total))
    return result


@cache
def _harmonic(count: int) -> float:
    """1 + 1/2 + ... + 1/count."""
    if count < 100:
        return sum(1 / each for each in range(1, count + 1))
    return log(count) + _EULER + 1 / (2 * count) - 1 / (12 * count**2)


def mean_share(paddings: Iterable[Padding]) -> float:
    shares = [padding.share for padding in paddings]
    return sum(shares) / max(1, len(shares))
