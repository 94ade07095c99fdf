"""The largest shapes, worked out by hand. test_spec.py shows only that no shape is wrongly called reachable."""

from dataclasses import replace

import pytest
from support import add

from kvspec.buckets.spec import reach
from kvspec.buckets.spec.config import PROMPTS_VARIABLE, BucketConfig
from kvspec.buckets.spec.lookup import Stretch, merged_queries, stretches
from kvspec.buckets.spec.padding import Padding, _harmonic, mean_share, padding_of
from kvspec.buckets.spec.runner import batches
from kvspec.buckets.spec.shapes import Shape
from kvspec.spec.trace import Arrived, Scheduled, Work

LIMITS = reach.Limits(block=4, longest=18, budget=12, seats=4, pool=9)


def test_the_sure_limits_leave_out_the_null_block_and_the_last_token():
    config = BucketConfig("linear", block_size=4, max_model_len=19, token_budget=12, max_running=4, pool_blocks=13)
    assert reach.sure_limits(config) == replace(LIMITS, pool=12, crowding=18 + 2 * 4)
    assert reach.sure_limits(replace(config, max_running=2)).crowding == 18


@pytest.mark.parametrize(
    ("changes", "context", "start"),
    [({}, 0, 0), ({}, 2, 12), ({"crowding": 99}, 2, 5), ({"prefix_cache": True}, 2, 8), ({"chunk_unit": 8}, 2, 16)],
)
def test_the_earliest_start_of_a_chunk(changes, context, start):
    assert reach.least_computed(replace(LIMITS, **changes), context) == start


@pytest.mark.parametrize(("changes", "longest"), [({}, 10), ({"pool": 4}, 8), ({"longest": 7}, 7)])
def test_two_more_prompts_leave_less_for_the_longest(changes, longest):
    assert reach.longest_in_batch(replace(LIMITS, **changes), 3) == longest


@pytest.mark.parametrize(
    ("changes", "most"),
    [({}, 9), ({"contiguous": True}, 10), ({"prefix_cache": True, "pool": 5}, 9), ({"prefix_cache": True}, 15)],
)
def test_the_blocks_of_three_decodes(changes, most):
    limits = replace(LIMITS, **changes)
    least = 4 if limits.contiguous else 3
    assert [n for n in range(30) if reach.is_reachable(limits, "decode", Shape(3, 1, n))] == [*range(least, most + 1)]


def test_a_shared_prefix_leaves_two_tokens():
    assert [reach.shared_blocks(replace(LIMITS, prefix_cache=True, longest=n), 2) for n in (17, 18)] == [3, 4]


def test_the_weight_of_a_long_stretch_of_shapes_is_its_sum():
    assert _harmonic(100) == pytest.approx(sum(1 / each for each in range(1, 101)), abs=1e-9)


def test_mamba_prompts_come_alone_and_outside_the_sure_limits_may_be_cut_anywhere():
    config = BucketConfig(mamba_chunk=64, prefix_cache=True, variables={PROMPTS_VARIABLE: 4})
    assert (reach.sure_limits(config).prompts, reach.outer_limits(config).chunk_unit) == (1, 1)
    assert reach.least_computed(replace(LIMITS, chunk_unit=2, crowding=99), 2) == 6


def test_prompts_are_merged_while_the_padded_batch_fits_the_budget():
    buckets = [Shape(2, 3, 0), Shape(2, 6, 0), Shape(4, 7, 0)]
    assert merged_queries(replace(LIMITS, prompts=4), buckets) == {2: 6, 3: 3, 4: 3}
    assert merged_queries(replace(LIMITS, prompts=2), [Shape(2, 7, 0)]) == {2: 0}


def test_a_single_shape_without_a_bucket_is_a_stretch_of_its_own():
    prompt = stretches(LIMITS, "prompt", [Shape(1, 11, 0)])[1]
    assert (prompt, prompt.size) == (Stretch((1, 12, 0), (1, 12, 0), None), 1)
    assert stretches(replace(LIMITS, seats=1), "decode", [Shape(1, 1, 4)]) == (
        Stretch((1, 1, 1), (1, 1, 4), (1, 1, 4)),
        Stretch((1, 1, 5), (1, 1, 5), None),
    )


def test_a_contiguous_decode_spans_its_highest_block():
    trace = [Arrived(add("a", 5), 0), Scheduled([Work("a", 5, 1)], 0, {"a": ((2, 7),)})]
    assert list(batches(replace(LIMITS, contiguous=True), trace)) == [("decode", (1, 1, 8))]


def test_the_share_of_padding_in_each_dimension_that_has_any():
    def alone(shape, bucket):
        return Stretch(Shape(*shape), Shape(*shape), Shape(*bucket))

    # They weigh 1 and 1/2. The first has its context padded from none to one block.
    paddings = padding_of("prompt", [alone((1, 1, 0), (1, 1, 1)), alone((1, 1, 2), (1, 2, 2))])
    assert {field: each.share for field, each in paddings.items()} == pytest.approx({"query": 1 / 6, "blocks": 2 / 3})
    assert padding_of("prompt", [alone((1, 2, 0), (1, 2, 0)), alone((1, 2, 2), (1, 2, 2))])["blocks"].share == 0
    assert mean_share(paddings.values()) == pytest.approx(5 / 12)
    assert (mean_share([]), mean_share([Padding(1, Shape(1, 1, 0), 1, 0.5)])) == (0, 0.5)
