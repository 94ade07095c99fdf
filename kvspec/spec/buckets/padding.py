"""How much padding a list of buckets leaves. Every shape that can occur counts once, since traffic is unknown."""

from collections.abc import Iterable
from dataclasses import dataclass

from kvspec.spec.buckets.lookup import Stretch
from kvspec.spec.buckets.ranges import DIMENSIONS
from kvspec.spec.buckets.shapes import Phase, Shape


@dataclass(frozen=True)
class Padding:
    """Of one dimension, in its own unit."""

    worst: int
    worst_shape: Shape
    mean: float
    share: float
    """Of all that the buckets offer in this dimension."""


def padding_of(phase: Phase, walk: Iterable[Stretch]) -> dict[str, Padding]:
    """Over the shapes that have a bucket, for each dimension in which they differ."""
    covered = [(each.first, each.last, each.bucket, each.size) for each in walk if each.bucket]
    count, result = sum(size for *_, size in covered), {}
    for index, field in enumerate(Shape._fields):
        offered = sum(bucket[index] * size for _, _, bucket, size in covered)
        if field not in DIMENSIONS[phase] or not offered or (field == "sequences" and offered == count):
            continue
        spare = offered - sum((first[index] + last[index]) * size for first, last, _, size in covered) / 2
        first, _, bucket, _ = max(covered, key=lambda each: each[2][index] - each[0][index])
        result[field] = Padding(bucket[index] - first[index], first, spare / count, spare / offered)
    return result


def mean_share(paddings: Iterable[Padding]) -> float:
    shares = [padding.share for padding in paddings]
    return sum(shares) / max(1, len(shares))
