"""The largest shapes, worked out by hand. test_buckets.py shows only that no shape is wrongly called reachable."""

from dataclasses import replace

import pytest

from kvspec.buckets.spec import reach
from kvspec.buckets.spec.config import BucketConfig
from kvspec.buckets.spec.padding import _harmonic
from kvspec.buckets.spec.shapes import Shape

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
