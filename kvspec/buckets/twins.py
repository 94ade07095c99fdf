"""A broken twin for each way in which buckets can break the contract."""

from collections.abc import Iterable
from dataclasses import replace

from kvspec.buckets.reference import rules
from kvspec.buckets.reference.rules import SOUND_BUCKETS, BucketRules, Ranges
from kvspec.buckets.spec.config import BucketConfig
from kvspec.buckets.spec.ranges import Dimension, Range
from kvspec.buckets.spec.shapes import Phase, Shape


def cap_at_the_pool(config: BucketConfig) -> Ranges:
    return rules.ranges(replace(config, prefix_cache=False))


def leave_out_the_last(config: BucketConfig, dimension: Dimension, span: Range) -> list[int]:
    return span.values()[:-1] if dimension == "PROMPT_CTX" else span.values()


def keep_everything(config: BucketConfig, phase: Phase, candidates: list[Shape]) -> Iterable[Shape]:
    return candidates


def keep_only_the_ends(config: BucketConfig, dimension: Dimension, span: Range) -> list[int]:
    return [span.minimum, span.maximum]


def take_the_first(config: BucketConfig, phase: Phase, buckets: list[Shape], shape: Shape) -> Shape:
    return buckets[0]


BUCKET_TWINS: dict[str, BucketRules] = {
    "bucket-coverage:decode:past-blocks-shared": replace(SOUND_BUCKETS, ranges=cap_at_the_pool),
    "bucket-coverage:prompt-with-context:past-blocks": replace(SOUND_BUCKETS, values=leave_out_the_last),
    "bucket-coverage:lookup:decode": replace(SOUND_BUCKETS, find=take_the_first),
    "bucket-feasible:unused:decode": replace(SOUND_BUCKETS, filtered=keep_everything),
    "bucket-feasible:budget:warmed-prompt": replace(SOUND_BUCKETS, filtered=keep_everything),
    "bucket-padding:prompt:query": replace(SOUND_BUCKETS, values=keep_only_the_ends),
}
"""By the key under which each must be found."""
