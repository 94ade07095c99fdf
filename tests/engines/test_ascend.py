"""Releases of vllm-ascend, on the scenarios that docs/plugins.md cites."""

import pytest
from support import ROOT, add, scenario

from kvspec.engines.ascend.install import vllm_for
from kvspec.files.scenarios import load_scenario
from kvspec.spec.config import Group
from kvspec.spec.errors import KvspecError
from kvspec.spec.scenario import Input, Load, Pause, Step
from kvspec.subjects.backends import open_engine

FINDINGS = ROOT / "docs/findings/ascend"
IN_THE_NEWEST = {
    "first-step-lookahead": "kv-lifetime:lookahead",
    "hit-without-state": "kv-lifetime:not-held:mamba",
    "placeholder-after-hit": "ledger:unknown-token",
    "placeholder-state": "kv-lifetime:not-held:mamba",
    "producer-deadlock": "progress:never-fits",
    "producer-not-zeroed": "zeroing:not-zeroed",
    "spare-state": "completion:livelock",
    "victim-ends-twice": "ledger:output-after-end",
    "victim-keeps-media": "progress:zero-tokens",
}
DRIFT = {
    "pause": scenario(add("a", 1), add("b", 1, 3), Step(), Pause(), Step()),
    "zeroing": scenario(add("a", 1), groups=(Group("full"), Group("mamba"))),
    "streaming": scenario(add("a", 1, streaming=True), Step(), Input("a", (("more", 6),))),
    "failed load": scenario(
        add("a", 40, loads=(Load(32, fails_at=16),)), connector="consumer", load_failure="recompute"
    ),
}


def saved(*names):
    return {name: load_scenario(FINDINGS / f"{name}.json") for name in names}


def replayed(engine, cases):
    with open_engine(f"vllm-ascend@{engine}", frozenset()) as target:
        return {name: target.examine(case) for name, case in cases.items()}


def keys(results):
    return {name: result.finding.key if result.finding else result.verdict for name, result in results.items()}


@pytest.mark.vllm
def test_the_watermark_fault_is_mended_in_0_9_1_where_a_long_prompt_starves():
    cases = saved("watermark", "watermark-starves")
    assert keys(replayed("0.9.1rc2", cases))["watermark"] == "watermark:reserve"
    assert keys(replayed("0.9.1", cases)) == {"watermark": "holds", "watermark-starves": "progress:zero-tokens"}


@pytest.mark.vllm
def test_the_recompute_scheduler_falls_behind_vllm_and_catches_up():
    behind = replayed("0.17.0rc1,vllm=0.18.0", DRIFT)
    assert {result.verdict for result in behind.values()} == {"violated"}
    crowded = scenario(add("a", 32, 20), add("b", 32, 20), connector="consumer", pool_blocks=6, max_model_len=64)
    ported = replayed("0.18.0", DRIFT | {"handed back": crowded})
    assert set(keys(ported).values()) == {"holds"}
    assert ported["handed back"].situations["refused-allocation"]
    assert {result.tallies[0].rpartition(".")[2] for result in ported.values()} == {"RecomputeScheduler"}


@pytest.mark.vllm
def test_the_newest_stable_release_has_the_listed_faults_and_names_what_is_not_checked():
    results = replayed("0.23.0.post1", saved(*IN_THE_NEWEST))
    assert keys(results) == IN_THE_NEWEST
    assert results["producer-deadlock"].tallies[0].endswith(".BalanceScheduler")
    assert results["hit-without-state"].tallies[0].endswith(".RecomputeScheduler")
    assert any(gap.startswith("ProfilingChunkScheduler") for gap in results["spare-state"].not_checked)


def test_a_release_names_its_vllm():
    assert list(map(vllm_for, ["0.9.1rc2", "0.23.0.post1", "0.14.0rc1"])) == ["0.9.1", "0.23.0", "0.14.1"]


@pytest.mark.parametrize(("name", "word"), [("vllm-ascend@0.7.3", "too old"), ("vllm,vllm=0.18.0", "no option")])
def test_a_bad_name_is_refused(name, word):
    with pytest.raises(KvspecError, match=word), open_engine(name, frozenset()):
        pass
