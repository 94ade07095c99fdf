import math

import pytest
from support import add, kvspec, report, scenario

from kvspec.confirm.runner import MOST_TOKENS, open_runner
from kvspec.confirm.symptoms import bears_out, symptoms
from kvspec.engines.vllm.real.observed import Observed, Reply, Sample
from kvspec.profiles.catalogue import WITNESSES
from kvspec.spec.errors import Unsupported
from kvspec.spec.finding import Violation, key_of
from kvspec.spec.trace import Audit, Drained, Run

RIGHT = Sample(3, -2.0, 40)


def keys(end="idle", samples=(RIGHT,), alone=(RIGHT,), unfinished=()):
    run = Run(None, [Drained(end, Audit({}, []))])
    return list(map(key_of, symptoms(run, Observed([Reply("r", list(samples), list(alone))], list(unfinished)))))


def test_rounding_is_no_symptom():
    assert keys(samples=[Sample(3, -2.00001, 41)]) == []


@pytest.mark.parametrize(
    "samples", [[Sample(3, -2.01, 40)], [Sample(3, math.nan, 40)], [Sample(4, -2.0, 40)], [RIGHT, RIGHT], []]
)
def test_another_score_token_or_length_is_wrong_output(samples):
    assert keys(samples=samples) == ["kv-content:wrong-output"]


def test_a_hang_needs_a_request_that_waits():
    assert keys("stalled") == []
    assert keys("stalled", unfinished=["r"]) == ["completion:stall"]
    assert keys("idle", unfinished=["r"]) == ["progress:lost-request"]


@pytest.mark.parametrize(
    ("symptom", "foreseen", "confirms"),
    [
        ("completion", "progress", True),
        ("kv-content", "kv-lifetime", True),
        ("kv-content", "progress", False),
        ("completion", "kv-content", False),
        ("kv-content", "fairness", False),
    ],
)
def test_a_symptom_confirms_only_what_could_cause_it(symptom, foreseen, confirms):
    assert bears_out(Violation(symptom, "", ""), Violation(foreseen, "", "")) == confirms


@pytest.mark.parametrize(
    ("engine", "case", "reason"),
    [
        ("vllm@0.16.0", scenario(add("r", 4)), "from vLLM 0.35.0 on"),
        ("sglang@1.0.1", scenario(add("r", 4)), "only for vLLM itself"),
        ("vllm@0.36.0", scenario(add("r", MOST_TOKENS)), "at most 2,048 tokens"),
        ("vllm@0.36.0", scenario(add("r", 4), pool_blocks=2**20), "in the pool"),
    ],
)
def test_what_cannot_run_is_turned_away_before_anything_is_installed(engine, case, reason, tmp_path, monkeypatch):
    monkeypatch.setenv("KVSPEC_CACHE", str(tmp_path))
    with open_runner(engine) as runner, pytest.raises(Unsupported, match=reason):
        runner.play(case)
    assert not any(tmp_path.iterdir())


def test_a_profile_can_neither_confirm_nor_clear(tmp_path):
    witness = WITNESSES / "unwritten-blocks.json"
    result = kvspec("confirm", witness, "reference@vllm-0.35.0", "--json", "report.json", cwd=tmp_path)
    assert result.returncode == 3
    assert "only for vLLM itself" in report(tmp_path)["reason"]
    assert "only with the fake runner: unwritten-blocks" in result.stdout


def test_a_search_keeps_a_finding_that_cannot_be_tried(tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/a.json").write_bytes((WITNESSES / "unwritten-blocks.json").read_bytes())
    options = ["--corpus", "corpus", "--scenarios", 1, "--seed", 1, "--jobs", 1, "--json", "report.json"]
    assert kvspec("check", "reference@vllm-0.35.0", "--confirm", *options, cwd=tmp_path).returncode == 1
    fault = next(each for each in report(tmp_path)["faults"] if each["known"] == "unwritten-blocks")
    assert (fault["grade"], fault["findings"][0]["real_runner"]["outcome"]) == ("derived", "not run")
