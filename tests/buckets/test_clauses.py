import pytest

from kvspec.buckets.contract import coverage, gap_of, hard_limits, padding, top_of
from kvspec.buckets.spec.config import BucketConfig
from kvspec.buckets.spec.engine import Warmed
from kvspec.buckets.spec.ranges import Range
from kvspec.buckets.spec.shapes import Shape, kind_of


@pytest.mark.parametrize(
    ("knobs", "phase", "bucket", "origin", "broken"),
    [
        ({}, "decode", (8, 1, 2000), "warmed", []),
        ({}, "decode", (9, 1, 9), "warmed", ["sequences"]),
        ({}, "prompt", (2, 257, 0), "warmed", ["budget"]),
        ({}, "prompt", (2, 512, 0), "fallback", []),
        ({"contiguous": True}, "decode", (1, 1, 1024), "warmed", []),
        ({"contiguous": True}, "decode", (1, 1, 1025), "warmed", ["pool"]),
        ({"mamba_chunk": 128}, "prompt", (1, 129, 0), "warmed", ["alignment"]),
        ({"mamba_chunk": 128}, "decode", (1, 1, 1), "warmed", []),
    ],
)
def test_the_hard_limits(knobs, phase, bucket, origin, broken):
    assert [each.clause for each in hard_limits(BucketConfig(**knobs), phase, Shape(*bucket), origin)] == broken


@pytest.mark.parametrize(
    ("phase", "shape", "gap"),
    [
        ("prompt", (4, 128, 9), "hole"),
        ("prompt", (1, 129, 0), "past-query"),
        ("decode", (1, 1, 1023), "past-blocks"),
        ("decode", (1, 1, 1024), "past-blocks-shared"),
    ],
)
def test_a_gap_is_named_by_where_it_lies(phase, shape, gap):
    assert gap_of(BucketConfig(), phase, top_of([Shape(4, 1, 0), Shape(1, 128, 9)]), Shape(*shape)) == gap


@pytest.mark.parametrize(
    ("knobs", "phase", "shape", "found", "is_too_much"),
    [
        ({}, "prompt", (1, 9, 0), (1, 16, 0), False),
        ({}, "prompt", (1, 8, 0), (1, 16, 0), True),
        ({}, "prompt", (1, 7, 0), (1, 16, 0), False),
        ({}, "prompt", (1, 48, 0), (1, 64, 0), False),
        ({}, "prompt", (1, 47, 0), (1, 64, 0), True),
        ({"mamba_chunk": 64}, "prompt", (1, 9, 0), (1, 64, 0), False),
        ({}, "decode", (9, 1, 9), (32, 1, 32), False),
        ({}, "decode", (9, 1, 9), (9, 1, 32), True),
    ],
)
def test_padding_is_excused_below_the_minimum_within_a_step_and_within_its_share(
    knobs, phase, shape, found, is_too_much
):
    warmed = Warmed({}, dict.fromkeys(("PROMPT_QUERY", "DECODE_BLOCK"), Range(8, 8, 64, pad_percent=25)))
    assert bool([*padding(BucketConfig(**knobs), phase, warmed, Shape(*shape), Shape(*found))]) == is_too_much


@pytest.mark.parametrize(("found", "broken"), [((2, 8, 0), []), ((1, 8, 0), ["lookup"]), ((1, 4, 0), ["lookup"])])
def test_a_shapes_bucket_is_both_warmed_and_large_enough(found, broken):
    violations = coverage(BucketConfig(), "prompt", [Shape(1, 4, 0), Shape(2, 8, 0)], Shape(1, 5, 0), Shape(*found))
    assert [each.clause for each in violations] == broken


def test_without_buckets_every_shape_lies_past_them():
    assert gap_of(BucketConfig(), "prompt", top_of([]), Shape(1, 1, 0)) == "past-sequences"


def test_the_kinds_of_shape():
    kinds = [kind_of("prompt", Shape(*shape)) for shape in ((1, 8, 0), (1, 8, 1), (2, 8, 0))]
    assert [*kinds, kind_of("decode", Shape(2, 1, 2))] == ["prompt", "prompt-with-context", "prompt-batch", "decode"]
