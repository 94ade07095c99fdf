"""SGLang and transformers. One test covers each engine's real release, so that one process starts it."""

from contextlib import closing
from dataclasses import replace

import pytest
from support import ROOT, add, scenario

from kvspec.engines.client import Worker
from kvspec.engines.launching import launch
from kvspec.engines.names import parse_engine
from kvspec.files.scenarios import load_scenario
from kvspec.generate.walker import Walker
from kvspec.profiles.catalogue import WITNESSES, faults
from kvspec.spec.scenario import REPLY
from kvspec.subjects.backends import Target, quietly
from kvspec.subjects.conformance import conformance
from kvspec.subjects.scope import NEWEST, scope_of

pytestmark = pytest.mark.engine

RELEASES = {"sglang": "sglang@1.0.1", "transformers": "transformers@5.27.1"}
PLANTED = {
    "leak_on_abort": ({"abort"}, {"conservation", "no-crash"}),
    "stale_prefix": ({"prefix-cache"}, {"kv-content", "kv-lifetime", "conservation"}),
    "stall": (set(), {"progress"}),
}
"""The features that it takes, and the properties that may catch it. SGLang raises on a leak that it sees itself."""


@pytest.mark.parametrize("name", RELEASES)
def test_a_real_release_conforms_and_has_only_its_documented_findings(engine, name):
    target = engine(RELEASES[name])
    assert [(check, problem) for check, _, problem in conformance(target) if problem] == []
    assert scope_of(target) == NEWEST[name]
    known = {fault.witness: fault.keys[0] for fault in faults() if fault.engine == name}
    assert {file: target.examine(load_scenario(WITNESSES / file)).finding.key for file in known} == known
    walker = Walker(1, frozenset({"prefix-cache", "abort"}), target.sizes)
    results = [target.examine(walker.scenario()) for _ in range(30)]
    assert {each.finding.key for each in results if each.finding} <= set(known.values())
    assert {"prefix-hit", "abort-running", "split-prompt"} <= {seen for each in results for seen in each.situations}
    # SGLang runs this very prompt in place of one that it turns away.
    assert target.examine(scenario(add("a", 1, segment=REPLY))).verdict == "holds"


@pytest.mark.parametrize("name", RELEASES)
def test_planted_mistakes_are_caught(tmp_path, name):
    engine, switch = parse_engine(RELEASES[name]), tmp_path / "planted"
    how = launch(engine, quietly)
    paths, environment = [ROOT / "tests/engines/planting", *how.paths], how.environment | {"PLANTED": str(switch)}
    switch.write_text("")
    how = replace(how, adapter_module=f"planted_{name}", paths=paths, environment=environment)
    with closing(Worker(how, engine, frozenset())) as worker:
        target = Target(worker, name, sizes=worker.ready.sizes)
        for mistake, (features, properties) in PLANTED.items():
            switch.write_text(mistake)
            walker = Walker(1, frozenset(features), target.sizes)
            finding = next(filter(None, (target.examine(walker.scenario()).finding for _ in range(600))), None)
            assert finding and finding.violation.property in properties, (mistake, finding and finding.violation)
            switch.write_text("")
            target.restart()
            assert target.examine(finding.scenario).verdict == "holds", mistake
