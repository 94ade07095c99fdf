"""vllm-gaudi's own code. These tests need a git clone of it in KVSPEC_GAUDI."""

import os
import subprocess
from contextlib import ExitStack
from dataclasses import replace
from functools import cache

import pytest
from support import searched_buckets

from kvspec.buckets.search.pair import BucketPair
from kvspec.buckets.search.targets import open_buckets, reference_buckets
from kvspec.buckets.spec.config import BucketConfig
from kvspec.buckets.spec.scenario import BucketScenario, Probe
from kvspec.buckets.spec.shapes import Shape
from kvspec.files.scenarios import load_any_scenario, load_scenario
from kvspec.profiles.catalogue import WITNESSES, faults
from kvspec.registry.kinds import AnyFile
from kvspec.subjects.backends import open_engine

CLONE = os.environ.get("KVSPEC_GAUDI")
NEWEST, PR_1086 = "091bbadd", "b42e6ae4"
FINDINGS = WITNESSES / "gaudi"

pytestmark = pytest.mark.skipif(not CLONE, reason="set KVSPEC_GAUDI to a git clone of vllm-gaudi")


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    def name(commit):
        folder = tmp_path_factory.mktemp(commit)
        archive = subprocess.run(["git", "-C", CLONE, "archive", commit, "vllm_gaudi"], check=True, capture_output=True)
        subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
        return f"vllm-gaudi,path={folder}"

    return cache(name)


@pytest.fixture(scope="module")
def plugin(checkout):
    with ExitStack() as stack:
        yield cache(lambda commit: stack.enter_context(open_buckets(checkout(commit))))


def covers(target, config, phase, *shape):
    verdict = target.examine(BucketScenario(config, (Probe("coverage", phase, Shape(*shape)),))).verdict
    return {"holds": True, "violated": False}[verdict]


@pytest.mark.parametrize("commit", [NEWEST, PR_1086])
def test_the_profile_agrees_bucket_for_bucket(plugin, commit):
    pair = BucketPair((plugin(commit), reference_buckets(f"vllm-gaudi-{commit}")), ("plugin", "profile"))
    assert searched_buckets(pair, 200).verdict == "holds"


def test_ceil_loses_a_bucket_that_floor_keeps_and_neither_is_enough(plugin):
    ceil = BucketConfig("linear", max_model_len=514, token_budget=128)
    floor = replace(ceil, variables={"VLLM_PROMPT_CTX_BUCKET_MAX": 3})
    assert [covers(plugin(PR_1086), each, "prompt", 1, 128, 3) for each in (ceil, floor)] == [False, True]
    assert [covers(plugin(PR_1086), each, "prompt", 1, 1, 4) for each in (ceil, floor)] == [False, False]


def test_the_cap_at_the_pool_loses_only_shared_prefixes(plugin):
    config = BucketConfig("linear", max_running=32, pool_blocks=200)
    assert not [key for key in plugin(PR_1086).survey(config).findings if key.startswith("bucket-coverage:decode")]
    assert not covers(plugin(PR_1086), replace(config, prefix_cache=True), "decode", 13, 1, 208)


def test_the_decode_dimension_counts_blocks(plugin):
    config = BucketConfig("linear", max_running=32, pool_blocks=100_000)
    in_tokens = replace(config, variables={"VLLM_DECODE_BLOCK_BUCKET_MAX": 32 * 2048})
    tops = [plugin(PR_1086).ask(each, []).warmed.buckets["decode"][-1] for each in (config, in_tokens)]
    assert tops == [(32, 1, 32 * 2048 // 128)] * 2
    assert covers(plugin(PR_1086), config, "decode", 32, 1, 512)


def test_the_documented_findings_replay_as_documented(plugin):
    known = {each.witness: each.keys[0] for each in faults() if each.keys[0].startswith("bucket")}
    scenarios = {file: load_any_scenario(WITNESSES / file, AnyFile) for file in known}
    assert {file: plugin(NEWEST).examine(each).finding.key for file, each in scenarios.items()} == known


@pytest.mark.vllm
@pytest.mark.parametrize(("bucketing", "small_budget"), [("true", "refused"), ("false", "progress:zero-tokens")])
def test_the_scheduler_hangs_below_one_chunk(checkout, monkeypatch, bucketing, small_budget):
    monkeypatch.setenv("VLLM_ENABLE_BUCKETING", bucketing)
    with open_engine(f"{checkout(NEWEST)},scheduler=HPUAsyncScheduler,vllm=0.27.1", frozenset()) as target:
        names = ("budget", "threshold", "dropped-token")
        results = [target.examine(load_scenario(FINDINGS / f"scheduler-{name}.json")) for name in names]
        enough = load_scenario(FINDINGS / "scheduler-budget.json")
        results.append(target.examine(replace(enough, config=replace(enough.config, token_budget=256))))
    seen = [result.finding.key if result.finding else result.verdict for result in results]
    assert seen == [small_budget, "progress:zero-tokens", "completion:livelock", "holds"]
