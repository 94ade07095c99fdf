"""The spec of buckets against brute force and against the reference scheduler, at small sizes."""

from dataclasses import replace
from itertools import product
from random import Random

import pytest
from support import REFERENCE

from kvspec.buckets.coverage import uncovered_shape
from kvspec.buckets.search.witness import witness
from kvspec.buckets.spec.config import PROMPTS_VARIABLE, BucketConfig
from kvspec.buckets.spec.listing import listing_text, parse_listing
from kvspec.buckets.spec.lookup import is_asked_for, look_up, stretches
from kvspec.buckets.spec.padding import padding_of
from kvspec.buckets.spec.ranges import Range
from kvspec.buckets.spec.reach import is_reachable, outer_limits, sure_limits
from kvspec.buckets.spec.runner import batches
from kvspec.buckets.spec.shapes import PHASES, Shape
from kvspec.generate.walker import Walker
from kvspec.spec.scenario import Scenario
from kvspec.spec.trace import Run


def cases(count):
    random = Random(1)
    for _, phase in product(range(count), PHASES):
        block, length, seats, mode = (
            random.choice([2, 4]),
            random.randint(4, 16),
            random.randint(1, 4),
            random.randrange(3),
        )
        each, prompts = -(-length // block), {PROMPTS_VARIABLE: random.randint(1, 3)}
        sizes = (block, length, random.randint(seats, 12), seats, random.randint(each + 1, each * seats + 2))
        config = BucketConfig("linear", *sizes, mode == 1, mode == 2, variables=prompts)
        queries = [1] if phase == "decode" else range(1, 16)
        buckets = {Shape(random.randint(1, 4), random.choice(queries), random.randint(0, 20)) for _ in range(6)}
        yield config, phase, sorted(buckets)


def every_shape(limits, phase, buckets):
    shapes = map(Shape._make, product(range(6), range(18), range(36)))
    return {shape: look_up(buckets, shape) for shape in shapes if is_asked_for(limits, phase, buckets, shape)}


def test_the_walk_and_z3_agree_with_brute_force():
    verdicts = set()
    for config, phase, buckets in cases(25):
        limits = sure_limits(config)
        expected, walk = every_shape(limits, phase, buckets), stretches(limits, phase, buckets)
        walked = {
            shape: each.bucket
            for each in walk
            for shape in product(*(range(low, high + 1) for low, high in zip(each.first, each.last, strict=True)))
        }
        assert (walked, sum(each.size for each in walk)) == (expected, len(expected))
        answer = uncovered_shape(limits, phase, buckets)
        assert all(expected.values()) if answer == "none" else expected[answer] is None
        verdicts.add(answer == "none")
    assert verdicts == {True, False}


def test_padding_agrees_with_brute_force():
    for config, phase, buckets in cases(10):
        covered = {
            shape: bucket for shape, bucket in every_shape(sure_limits(config), phase, buckets).items() if bucket
        }
        weights = {shape: 1 / (shape.sequences * shape.query * max(1, shape.blocks)) for shape in covered}
        for field, padding in padding_of(phase, stretches(sure_limits(config), phase, buckets)).items():
            spare = {shape: getattr(bucket, field) - getattr(shape, field) for shape, bucket in covered.items()}
            assert padding.worst == max(spare.values()) == spare[padding.worst_shape]
            mean = sum(spare[shape] * weights[shape] for shape in covered) / sum(weights.values())
            assert padding.mean == pytest.approx(mean)


def test_the_reference_produces_each_shape_that_the_spec_is_sure_of():
    for config, phase, buckets in cases(30):
        for stretch in stretches(sure_limits(config), phase, buckets):
            assert isinstance(witness(config, phase, stretch.last), Scenario), (config, stretch)


@pytest.mark.parametrize("contiguous", [False, True])
def test_the_reference_produces_no_shape_past_the_outer_limits(contiguous):
    walker, seen = Walker(1, frozenset(["abort"] if contiguous else ["prefix-cache", "abort"]), {}), 0
    for scenario in (walker.scenario() for _ in range(150)):
        knobs = scenario.config
        sizes = (knobs.block_size, knobs.max_model_len, knobs.token_budget, knobs.max_running, knobs.pool_blocks)
        try:
            config = BucketConfig("linear", *sizes, knobs.prefix_cache, contiguous, variables={PROMPTS_VARIABLE: 2})
        except ValueError:
            continue
        if isinstance(run := REFERENCE.run(replace(scenario, config=replace(knobs, pool_override=0))), Run):
            for phase, shape in batches(outer_limits(config), run.trace):
                assert is_reachable(outer_limits(config), phase, shape), (config, phase, shape)
                seen += 1
    assert seen > 300


@pytest.mark.parametrize(
    ("span", "values"),
    [
        (Range(0, 8, 35), [0, 1, 2, 4, 8, 16, 24, 32, 35]),
        (Range(0, 8, 32, pad_percent=50), [0, 1, 2, 4, 8, 16, 32]),
        (Range(1, 2, 8, pad_max=1, pad_percent=50), [1, 2, 4, 6, 8]),
        (Range(1, 1, 4, pad_percent=50), [1, 4]),
        (Range(1, 1, 3), [1, 2, 3]),
        (Range(1, 2, 4, pad_percent=50), [1, 4]),
        (Range(20, 8, 40), [20, 24, 32, 40]),
        (Range(8, 8, 64, pad_percent=50), [8, 16, 32, 64]),
        (Range(8, 8, 64, pad_max=16, pad_percent=50), [8, 16, 32, 48, 64]),
    ],
)
def test_the_values_of_a_range(span, values):
    assert span.values() == values


def test_a_bucket_file_is_read_and_never_evaluated():
    buckets = parse_listing("# ours\r\n\r\n(1, [128, 256], range(2))\r\n (4, 1, 9)")
    assert buckets == {"prompt": [(1, 128, 0), (1, 128, 1), (1, 256, 0), (1, 256, 1)], "decode": [(4, 1, 9)]}
    assert parse_listing(listing_text(buckets)) == buckets
    for text, words in (("\n(1, 1, print(1))", "line 2"), ("(1, 1, range(10000000000))", "at most")):
        with pytest.raises(ValueError, match=words):
            parse_listing(text)
