"""Baselines, a base to compare with, and a corpus. A profile stands in for an engine with faults of its own."""

import json
import shutil

import pytest
from junitparser import JUnitXml
from support import ROOT, assert_bad_input, in_process, kvspec, report, searched

from kvspec.profiles.twins import TWINS
from kvspec.subjects.backends import reference_target
from kvspec.triage.known import excuse_by_base

FAULTY = "reference@vllm-0.16.0"


def check(engine, *more, cwd, features="mamba,prefix-cache"):
    options = (f"--features={features}", "--scenarios=400", "--seed=1", "--json=report.json")
    return kvspec("check", engine, *options, *more, cwd=cwd)


@pytest.fixture
def baseline(tmp_path):
    assert check(FAULTY, "--baseline=known.json", "--update-baseline", cwd=tmp_path).returncode == 0
    return tmp_path / "known.json"


def test_a_baseline_excuses_its_findings_and_no_others(tmp_path, baseline):
    assert check(FAULTY, "--baseline=known.json", "--junit=r.xml", cwd=tmp_path).returncode == 0
    assert "progress:zero-tokens" in [each["key"] for each in report(tmp_path)["known"]]
    (suite,) = JUnitXml.fromfile(str(tmp_path / "r.xml"))
    assert all(case.is_skipped for case in suite if case.name.startswith("progress"))
    written = json.loads(baseline.read_text())
    written["entries"] = [entry for entry in written["entries"] if entry["key"] != "progress:zero-tokens"]
    baseline.write_text(json.dumps(written))
    assert check(FAULTY, "--baseline=known.json", cwd=tmp_path).returncode == 1
    assert {each["key"] for each in report(tmp_path)["findings"]} == {"progress:zero-tokens"}


def test_an_update_is_sorted_and_keeps_the_reasons(tmp_path, baseline):
    baseline.write_text(baseline.read_text().replace('"reason": ""', '"reason": "déjà vu"', 1))
    before = baseline.read_text()
    assert "déjà vu" in check(FAULTY, "--baseline=known.json", "--update-baseline", cwd=tmp_path).stdout
    assert baseline.read_text() == before
    keys = [entry["key"] for entry in json.loads(before)["entries"]]
    assert len(keys) > 1
    assert keys == sorted(keys)


def test_an_entry_that_is_fixed_is_reported_and_dropped_by_an_update(tmp_path, baseline):
    entries = json.loads(baseline.read_text())["entries"]
    result = check("reference", "--baseline=known.json", cwd=tmp_path)
    assert (result.returncode, result.stdout.count("no longer reproduces")) == (0, len(entries))
    assert len(report(tmp_path)["stale"]) == len(entries)
    check("reference", "--baseline=known.json", "--update-baseline", cwd=tmp_path)
    assert json.loads(baseline.read_text())["entries"] == []


def test_a_reason_that_the_locale_cannot_print_is_escaped(tmp_path, baseline):
    baseline.write_text(baseline.read_text().replace('"reason": ""', '"reason": "déjà vu"'))
    result = kvspec(
        "check", "--scenarios=4", "--seed=1", "--baseline=known.json", cwd=tmp_path, PYTHONIOENCODING="ascii"
    )
    assert (result.returncode, r"d\xe9j\xe0 vu" in result.stdout) == (0, True)


def test_only_what_holds_on_the_base_fails(tmp_path):
    assert check(FAULTY, f"--against={FAULTY}", cwd=tmp_path).returncode == 0
    assert all("already there" in each["why"] for each in report(tmp_path)["known"])
    assert check(FAULTY, "--against=reference", cwd=tmp_path).returncode == 1
    assert "progress:zero-tokens" in [each["key"] for each in report(tmp_path)["findings"]]
    assert "already there: on the base it is refused" in [each["why"] for each in report(tmp_path)["known"]]


def test_setting_findings_aside_keeps_a_doubt():
    broken = in_process(TWINS["ledger"])
    summary = searched(broken, 50, until=lambda summary: bool(summary.findings))
    excuse_by_base(reference_target("reference"), summary)
    assert summary.verdict == "violated"
    excuse_by_base(broken, summary)
    assert (summary.verdict, summary.reason) == ("inconclusive", "interrupted")


def test_a_corpus_is_replayed_whatever_the_search_would_find(tmp_path):
    (tmp_path / "saved/old").mkdir(parents=True)
    shutil.copy(ROOT / "docs/findings/mamba-rounding-544.json", tmp_path / "saved/old")
    (tmp_path / "pyproject.toml").write_text('[tool.kvspec]\ncorpus = "saved"\n')
    options = ("--features=abort", "--scenarios=1", "--seed=1", "--json=report.json")
    assert kvspec("check", FAULTY, *options, cwd=tmp_path).returncode == 1
    assert ["mamba", "prefix-cache"] in [each["features"] for each in report(tmp_path)["findings"]]
    assert report(tmp_path)["stats"]["scenarios"] == 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["check", "--baseline=missing.json"], "No such file"),
        (["check", "--baseline=bad.json", "--update-baseline"], "entries: missing"),
        (["check", "--update-baseline"], "needs --baseline"),
        (["check", "--corpus=nowhere"], "no such folder"),
        (["check", "--corpus=."], "bad.json"),
        (["check", FAULTY, "--against=vllm,python=false"], "process ended"),
    ],
    ids=" ".join,
)
def test_bad_input_gets_one_message_and_changes_no_file(tmp_path, arguments, words):
    (tmp_path / "bad.json").write_text('{"format": 1}')
    assert_bad_input(kvspec(*arguments, cwd=tmp_path), words)
    assert (tmp_path / "bad.json").read_text() == '{"format": 1}'
