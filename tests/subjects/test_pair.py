"""`diff` between rule sets of the reference, which needs no engine."""

from dataclasses import replace

import pytest
from support import add, assert_bad_input, in_process, kvspec, overriding, report, scenario, searched

from kvspec.profiles.blocks import UncachedBlocksFirst
from kvspec.profiles.twins import TWINS
from kvspec.profiles.variants import variant
from kvspec.reference.engine import SOUND, EngineCore
from kvspec.reference.limits import Limits
from kvspec.reference.prefix_cache import PrefixCache
from kvspec.reference.startup import Startup, layout_of
from kvspec.spec.config import Group
from kvspec.spec.scenario import Abort, Step
from kvspec.subjects.backends import reference_target
from kvspec.subjects.pair import Pair


def against_sound(rules, **options):
    return Pair((in_process(SOUND), in_process(rules)), ("sound", "other"), **options)


SMALLER_CHUNKS = overriding(Limits, threshold=lambda self, _: 0 if self.layout.whole_prompts else 7)
TWO = (add("a", 16, 9), add("b", 16, 9))


@pytest.mark.parametrize(
    ("rules", "case", "key"),
    [
        (overriding(Limits, refusal=lambda _: "no"), scenario(*TWO), "refusal:second"),
        (
            overriding(Startup, layout=lambda self: replace(layout_of(self.config), max_running=3)),
            scenario(*TWO),
            "layout",
        ),
        (overriding(EngineCore, issues_another=lambda *_: False), scenario(*TWO, async_steps=True), "timing"),
        (
            TWINS["completion"],
            scenario(*TWO, pool_blocks=4, max_model_len=32),
            "preemption",
        ),
        (TWINS["fairness"], scenario(*TWO, max_running=1), "admission"),
        (
            overriding(PrefixCache, last_edge=lambda *_: 0),
            scenario(add("a", 40), Step(), add("b", 40, segment="a"), prefix_cache=True),
            "prefix-hit",
        ),
        (SMALLER_CHUNKS, scenario(*TWO), "token-count"),
        (overriding(Limits, lookahead=lambda *_: 16), scenario(*TWO), "blocks"),
        (TWINS["ledger"], scenario(*TWO), "ending"),
    ],
)
def test_each_kind_of_difference_is_told_apart(rules, case, key):
    assert against_sound(rules).examine(case).finding.key == f"agreement:{key}"


def test_block_numbers_are_no_difference():
    renumbered = variant(UncachedBlocksFirst)
    case = scenario(add("a", 40), Step(2), add("b", 40))
    assert in_process(renumbered).backend.run(case) != in_process(SOUND).backend.run(case)
    assert against_sound(renumbered).examine(case).verdict == "holds"


def test_the_side_that_breaks_the_contract_is_named():
    finding = against_sound(TWINS["conservation"]).examine(scenario(add("a", 4, 9), Step(), Abort("a"))).finding
    assert [side.violation and side.violation.property for side in finding.sides] == [None, "conservation"]


@pytest.mark.parametrize("options", [{"outcomes_only": True}, {"ignored": frozenset({"token-count"})}])
def test_an_intended_difference_passes_but_hides_no_fault(options):
    case = scenario(add("a", 40, 9), groups=(Group("window", 17),))
    assert against_sound(SMALLER_CHUNKS, **options).examine(case).verdict == "holds"
    early = replace(SMALLER_CHUNKS, kv=TWINS["kv-lifetime"].kv)
    key = against_sound(early, **options).examine(case).finding.key
    assert key == "agreement:verdict:second-breaks-kv-lifetime-not-held"


def test_an_engine_agrees_with_itself():
    assert searched(against_sound(SOUND), 100).verdict == "holds"


def test_a_difference_is_shrunk_shown_side_by_side_and_replayed(tmp_path):
    engines = ("reference@vllm-0.16.0", "reference@vllm-0.18.0")
    options = ("--features=mamba,prefix-cache", "--ignore=zeroing", "--scenarios=150", "--seed=1", "--json=report.json")
    result = kvspec("diff", *engines, *options, cwd=tmp_path)
    assert result.returncode == 1
    assert "|  second" in result.stdout
    saved = next(each["scenario"] for each in report(tmp_path)["findings"] if each["key"] == "agreement:refusal:second")
    assert kvspec("diff", *engines, "--replay", saved, cwd=tmp_path).returncode == 1
    assert kvspec("diff", *engines, "--replay", saved, "--ignore=refusal", cwd=tmp_path).returncode == 0
    (tmp_path / "pyproject.toml").write_text('[tool.kvspec]\nignore = ["refusal"]')
    assert kvspec("diff", *engines, "--replay", saved, cwd=tmp_path).returncode == 0


def test_an_unknown_kind_lists_the_kinds(tmp_path):
    assert_bad_input(kvspec("diff", "reference", "reference", "--ignore=block", cwd=tmp_path), "'block'", "blocks")


def test_a_gap_in_a_profile_drops_only_the_steps_after_it():
    names = ("reference", "reference@vllm-0.16.0")
    pair = Pair((reference_target("reference"), reference_target("vllm-0.16.0")), names)
    unfollowed = add("b", 1, streaming=True)
    assert pair.examine(scenario(add("a", 40, 9), Step(3), unfollowed)).verdict == "unsupported"
    # The profile splits a whole prompt at the threshold, which shows in the first step.
    early = pair.examine(scenario(add("a", 40), Step(3), unfollowed, long_prefill_threshold=32, chunked_prefill=False))
    assert early.finding.key == "agreement:token-count"
