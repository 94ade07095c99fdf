import pytest

from kvspec.buckets.spec import listing
from kvspec.buckets.spec.config import PROMPTS_VARIABLE, BucketConfig
from kvspec.buckets.spec.ranges import Range
from kvspec.buckets.spec.scenario import BucketScenario, Probe
from kvspec.buckets.spec.shapes import Shape
from kvspec.spec.errors import Unsupported


@pytest.mark.parametrize(
    ("variables", "features"),
    [({}, []), ({PROMPTS_VARIABLE: 2}, ["prompt-batches"]), ({"VLLM_DECODE_BS_BUCKET_MIN": 1}, ["variables"])],
)
def test_the_features_of_a_config(variables, features):
    assert BucketConfig(variables=variables).features == {"exponential", *features}


@pytest.mark.parametrize(
    ("situation", "knob", "inside", "outside"),
    [
        ("odd-seats", "max_running", 3, 4),
        ("long-context", "max_model_len", 8192, 8191),
        ("budget-past-length", "token_budget", 2049, 2048),
        ("tight-pool", "pool_blocks", 128, 129),
    ],
)
def test_an_awkward_size_and_its_near_miss(situation, knob, inside, outside):
    assert [situation in BucketConfig(**{knob: value}).situations for value in (inside, outside)] == [True, False]


def test_the_pool_holds_one_request_and_the_null_block():
    BucketConfig(pool_blocks=17)
    with pytest.raises(ValueError, match="pool_blocks"):
        BucketConfig(pool_blocks=16)


def test_the_old_name_of_the_query_sets_no_other_dimension():
    config = BucketConfig(variables={"VLLM_PROMPT_SEQ_BUCKET_STEP": 7})
    assert [config.range_for(each, Range(1, 1, 9)).step for each in ("PROMPT_QUERY", "PROMPT_BS")] == [7, 1]


def test_the_most_buckets_are_accepted_and_one_more_is_not(monkeypatch):
    monkeypatch.setattr(listing, "MAX_BUCKETS", 4)
    listing.require_few(4)
    assert len(listing.parse_listing("(1, 1, range(4))")["decode"]) == 4
    with pytest.raises(Unsupported):
        listing.require_few(5)


def test_a_scenario_may_have_no_probe_and_a_shape_is_at_most_2_to_the_40():
    assert BucketScenario(BucketConfig()).probes == ()
    Probe("coverage", "prompt", Shape(1, 2**40, 0))
    with pytest.raises(ValueError, match="query"):
        Probe("coverage", "prompt", Shape(1, 2**40 + 1, 0))
