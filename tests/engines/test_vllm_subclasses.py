from pathlib import Path

import psutil
import pytest
from support import add, scenario, searched

from kvspec.subjects.backends import open_engine
from kvspec.subjects.verdict import examine, unjudged

pytestmark = pytest.mark.vllm


def subclass(name, features=(), more=""):
    return open_engine(f"vllm@0.35.0,path={Path(__file__).parent},scheduler=planted.{name}{more}", frozenset(features))


@pytest.mark.parametrize(
    ("name", "features", "key"),
    [
        ("FreesWindowEarly", ["window"], "kv-lifetime:not-held:window"),
        ("LeaksOnAbort", ["abort"], "conservation:leak"),
        ("OverrunsBudget", [], "step-limits:budget"),
        ("HitsStalePrefix", ["prefix-cache"], "kv-content:wrong-kv:full"),
    ],
)
def test_a_planted_mistake_is_caught(engine, name, features, key):
    def caught(summary):
        return [finding for finding in summary.findings if finding.key == key]

    with subclass(name, features) as target:
        findings = caught(searched(target, 1000, features=features, until=caught))
    assert findings
    assert examine(engine("vllm@0.35.0").backend, findings[0].scenario).verdict == "holds"


def test_another_legal_policy_adds_no_finding():
    features = ["prefix-cache", "window", "abort"]
    with subclass("ShortestFirst", [*features, "async"]) as target:
        assert "async" in target.lacking
        summary = searched(target, 200, features=features)
    assert (summary.verdict, summary.findings) == ("holds", [])
    assert unjudged("fairness") in summary.not_checked


def test_a_policy_that_the_user_declares_is_held_to():
    with subclass("ShortestFirst", more=",policy=stock") as target:
        result = examine(target.backend, scenario(add("long", 9), add("short", 2), max_running=1))
    assert result.finding.key == "fairness:overtaken"


def test_raising_exiting_and_spinning_are_findings_and_leave_no_process():
    keys = {
        "raise": "no-crash:raise:KeyError@add_request",
        "exit": "no-crash:exit:SystemExit@add_request",
        "die": "no-crash:exit",
        "abort": "no-crash:exit",
        "spin": "no-crash:spin",
    }
    with subclass("Misbehaves") as target:
        assert {name: examine(target.backend, scenario(add(name, 1))).finding.key for name in keys} == keys
        assert examine(target.backend, scenario(add("fine", 1))).verdict == "holds"
        worker = psutil.Process(target.backend.process.pid)
        processes = [worker, *worker.children(recursive=True)]
    _, alive = psutil.wait_procs(processes, timeout=10)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
