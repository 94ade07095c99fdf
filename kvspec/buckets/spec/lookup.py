"""Which bucket a shape is padded to: for one shape, and for all that can occur."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from kvspec.buckets.spec import reach
from kvspec.buckets.spec.reach import Limits
from kvspec.buckets.spec.shapes import Blocks, Phase, Sequences, Shape, Tokens
from kvspec.spec.arithmetic import blocks_for

Columns = dict[tuple[Sequences, Tokens], list[Blocks]]


def look_up(buckets: Sequence[Shape], shape: Shape) -> Shape | None:
    """The first of the sorted buckets that holds the shape."""
    return next((bucket for bucket in buckets if bucket.holds(shape)), None)


def merged_queries(limits: Limits, buckets: Sequence[Shape]) -> dict[Sequences, Tokens]:
    """The longest query in each size of batch: a runner merges prompts only while the padded batch fits the budget."""
    sizes, queries = {bucket.sequences for bucket in buckets}, {bucket.query for bucket in buckets}
    longest = {}
    for sequences in range(2, min(limits.prompts, reach.most_sequences(limits)) + 1):
        padded = min([limits.prompts, *(size for size in sizes if size >= sequences)])
        longest[sequences] = max((query for query in queries if padded * query <= limits.budget), default=0)
    return longest


def is_asked_for(limits: Limits, phase: Phase, buckets: Sequence[Shape], shape: Shape) -> bool:
    if not reach.is_reachable(limits, phase, shape):
        return False
    return phase == "decode" or shape.sequences == 1 or shape.query <= merged_queries(limits, buckets)[shape.sequences]


class Stretch(NamedTuple):
    """Consecutive shapes with one bucket, or with none. Prompts differ in their query, and decodes in their blocks."""

    first: Shape
    last: Shape
    bucket: Shape | None

    @property
    def size(self) -> int:
        return sum(self.last) - sum(self.first) + 1


def columns_of(buckets: Sequence[Shape]) -> Columns:
    return {key: [each.blocks for each in group] for key, group in groupby(buckets, lambda bucket: bucket[:2])}


def stretches(limits: Limits, phase: Phase, buckets: Sequence[Shape]) -> tuple[Stretch, ...]:
    """Every shape that a runner asks for, once, the smaller first."""
    return _remembered(limits, phase, tuple(buckets))


@lru_cache(maxsize=4)
def _remembered(limits: Limits, phase: Phase, buckets: tuple[Shape, ...]) -> tuple[Stretch, ...]:
    return tuple(_walk(limits, phase, buckets))


def _walk(limits: Limits, phase: Phase, buckets: Sequence[Shape]) -> Iterator[Stretch]:
    columns = columns_of(buckets)
    if phase == "decode":
        for sequences in range(1, reach.most_sequences(limits) + 1):
            yield from _decodes(limits, columns, sequences)
        return
    for context in range(blocks_for(limits.longest, limits.block) + 1):
        yield from _prompts(columns, Shape(1, reach.longest_query(limits, context), context))
    for sequences, merged in merged_queries(limits, buckets).items():
        yield from _prompts(columns, Shape(sequences, min(merged, reach.longest_in_batch(limits, sequences)), 0))


def _prompts(columns: Columns, last: Shape) -> Iterator[Stretch]:
    sequences, longest, context = last
    query = 1
    for (size, length), contexts in columns.items():
        if query <= min(length, longest) and size >= sequences and contexts[-1] >= context:
            bucket = Shape(size, length, contexts[bisect_left(contexts, context)])
            yield Stretch(Shape(sequences, query, context), Shape(sequences, min(length, longest), context), bucket)
            query = length + 1
    if query <= longest:
        yield Stretch(Shape(sequences, query, context), last, None)


def _decodes(limits: Limits, columns: Columns, sequences: Sequences) -> Iterator[Stretch]:
    blocks, most = reach.fewest_decode_blocks(limits, sequences), reach.most_decode_blocks(limits, sequences)
    for (size, query), offered in columns.items():
        for each in offered[bisect_left(offered, blocks) :] if size >= sequences else ():
            yield Stretch(Shape(sequences, 1, blocks), Shape(sequences, 1, min(each, most)), Shape(size, query, each))
            if (blocks := each + 1) > most:
                return
    yield Stretch(Shape(sequences, 1, blocks), Shape(sequences, 1, most), None)


def unused(limits: Limits, phase: Phase, buckets: Sequence[Shape]) -> list[Shape]:
    used = {stretch.bucket for stretch in stretches(limits, phase, buckets)}
    return [bucket for bucket in buckets if bucket not in used]
