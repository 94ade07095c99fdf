"""The adapter's protocol, on a toy that has the plugin's calls."""

from pathlib import Path

import pytest
from support import assert_bad_input, kvspec

from kvspec.buckets.search.targets import open_buckets
from kvspec.buckets.spec.config import BucketConfig
from kvspec.buckets.spec.ranges import Range
from kvspec.buckets.spec.shapes import Shape
from kvspec.spec.errors import KvspecError

TOY = f"vllm-gaudi,path={Path(__file__).parent / 'toy_gaudi'}"


@pytest.fixture(scope="module")
def toy():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_PROMPT_QUERY_BUCKET_MIN", "77")
        with open_buckets(TOY) as target:
            yield target


def test_settings_come_from_the_config_alone(toy):
    config = BucketConfig("linear", max_running=3, contiguous=True, variables={"VLLM_PROMPT_QUERY_BUCKET_MIN": 64})
    warmed = toy.ask(config, []).warmed
    assert warmed.buckets == {"prompt": [(1, 64, 0)], "decode": [(3, 1, 1025)]}
    assert warmed.ranges == {"PROMPT_QUERY": Range(128, 128, 512, 0, 25)}
    assert toy.ask(BucketConfig("linear"), []).warmed.buckets == {"prompt": [(1, 128, 0)], "decode": [(8, 1, 1024)]}


def test_a_lookup_does_not_see_the_bucket_that_a_miss_added(toy):
    found = toy.ask(BucketConfig("linear"), [("prompt", Shape(1, 500, 0)), ("prompt", Shape(1, 300, 0))]).found
    assert list(found.values()) == [(1, 500, 0), (1, 300, 0)]


def test_what_a_commit_lacks_is_named(toy):
    assert (toy.default_strategy, set(toy.lacking)) == ("linear", {"exponential", "padding-aware", "bucket-file"})


def test_refusals_crashes_and_faults_of_the_adapter_are_told_apart(toy):
    def survey(length):
        return toy.survey(BucketConfig("linear", max_model_len=length))

    assert survey(101).not_started.verdict == "refused"
    assert list(survey(102).findings) == ["no-crash:raise:AssertionError@generate_prompt_buckets"]
    assert list(survey(103).findings) == ["no-crash:exit"]
    with pytest.raises(KvspecError, match=r"cannot drive.*habana_frameworks"):
        survey(104)
    assert survey(105).warmed


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["check", "vllm-gaudi,path=."], ["no folder vllm_gaudi"]),
        (["check", "vllm-gaudi@0.1"], ["not on PyPI"]),
        (["diff", TOY, "reference@vllm-0.16.0"], ["has no buckets"]),
        (["explore", "priority", TOY], ["needs a scheduler"]),
    ],
)
def test_a_wrong_name_is_explained(arguments, words, tmp_path):
    assert_bad_input(kvspec(*arguments, cwd=tmp_path), *words)
