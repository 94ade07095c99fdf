import json

from support import ROOT

from kvspec.files.baselines import baseline_text, load_baseline
from kvspec.files.scenarios import load_scenario, scenario_text


def test_a_scenario_of_format_1_opens_whole():
    file = ROOT / "docs/findings/unwritten-blocks.json"
    stored, rewritten = json.loads(file.read_text()), json.loads(scenario_text(load_scenario(file)))
    assert stored["format"] == 1
    assert rewritten["events"] == stored["events"]
    assert rewritten["config"].items() >= stored["config"].items()


def test_a_baseline_of_format_1_opens_whole():
    file = ROOT / "tests/files/baseline-format-1.json"
    (stored,) = json.loads(file.read_text())["entries"]
    (rewritten,) = json.loads(baseline_text(load_baseline(file)))["entries"]
    old, new = stored.pop("scenario"), rewritten.pop("scenario")
    assert (rewritten, new["events"]) == (stored, old["events"])
    assert new["config"].items() >= old["config"].items()
