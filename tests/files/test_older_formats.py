import json

import pytest
from support import ROOT, kvspec, report

from kvspec.files.baselines import baseline_text, load_baseline
from kvspec.files.scenarios import load_scenario, scenario_text


def test_a_scenario_of_format_1_opens_whole():
    file = ROOT / "docs/findings/unwritten-blocks.json"
    stored, rewritten = json.loads(file.read_text()), json.loads(scenario_text(load_scenario(file)))
    assert stored["format"] == 1
    assert rewritten["events"] == stored["events"]
    assert rewritten["config"].items() >= stored["config"].items()


@pytest.mark.parametrize("number", [1, 2])
def test_an_older_baseline_opens_whole(number):
    file = ROOT / f"tests/files/baseline-format-{number}.json"
    (stored,) = json.loads(file.read_text())["entries"]
    (rewritten,) = json.loads(baseline_text(load_baseline(file)))["entries"]
    old, new = stored.pop("scenario"), rewritten.pop("scenario")
    assert (rewritten, new["events"]) == (stored, old["events"])
    assert new["config"].items() >= old["config"].items()


def test_an_entry_stored_without_its_fault_covers_only_that_fault_and_keeps_its_reason(tmp_path):
    options = ("--features=", "--scenarios=1", "--seed=1", "--json=report.json", "--corpus=.")
    for name in ("padding-stall.json", "mamba-draft-share.json"):
        (tmp_path / name).write_bytes((ROOT / "docs/findings" / name).read_bytes())
    baseline = ROOT / "tests/files/baseline-format-2.json"
    kvspec("check", "reference@vllm-0.35.0", *options, f"--baseline={baseline}", cwd=tmp_path)
    (known,), (new,) = report(tmp_path)["known"], report(tmp_path)["findings"]
    assert (known["fault"], new["fault"]) == ("padding-stall", "mamba-draft-share")
    assert "fixed upstream" in known["why"]


def test_shard_reports_of_format_1_are_merged(tmp_path):
    files = sorted(ROOT.glob("tests/files/shard-*-format-1.json"))
    stored = [json.loads(file.read_text()) for file in files]
    assert kvspec("merge", *files, "--json=report.json", cwd=tmp_path).returncode == 1
    merged = report(tmp_path)
    assert merged["stats"]["scenarios"] == sum(each["stats"]["scenarios"] for each in stored)
    assert {each["key"] for each in merged["findings"]} == {each["key"] for one in stored for each in one["findings"]}
