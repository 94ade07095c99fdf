"""What an exported test runs: one scenario on the engine that this Python imports. Standard library only."""

import json
import os
import runpy
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from kvspec.engines.client import Worker
from kvspec.engines.names import parse_engine
from kvspec.engines.plugins import Plugin
from kvspec.engines.process import Launch
from kvspec.spec.errors import KvspecError
from kvspec.spec.features import features_of
from kvspec.spec.scenario import Scenario
from kvspec.subjects.verdict import examine


def replay(scenario: Scenario, setup: dict[str, Any]) -> tuple[str, str]:
    """The verdict, and a sentence on it."""
    caches = {name: os.environ.get(name) or os.path.abspath("cache") for name in setup["caches"]}
    paths = [Path(entry).absolute() for entry in sys.path]
    launch = Launch(sys.executable, setup["adapter"], paths, setup["environment"] | caches, setup["entry_points"])
    name = replace(parse_engine(setup["engine"]), plugin=Plugin(**setup["plugin"]))
    with closing(Worker(launch, name, features_of(scenario))) as worker:
        result, engine = examine(worker, scenario), worker.ready
    if result.finding:
        return result.verdict, f"{result.finding.key} on {engine.description}: {result.finding.violation.message}"
    # A harness that is out of date looks like a refusal too, but then of every config with that feature.
    if result.verdict == "refused" and engine.lacking:
        feature, why = min(engine.lacking.items())
        return "unsupported", f"{engine.description} does not start with {feature} even on a roomy config: {why}"
    # The same goes for a property that was judged when the test was written, and no longer is.
    lapsed = [gap for gap in result.not_checked if gap.startswith(f"{setup['property']}:")]
    if result.verdict == "holds" and lapsed:
        return "inconclusive", lapsed[0]
    return result.verdict, f"{engine.description}: {result.reason}"


if __name__ == "__main__":
    try:
        answer = replay(runpy.run_path("scenario.py")["scenario"], json.load(sys.stdin))
    except KvspecError as error:
        answer = "error", str(error)
    Path("answer.json").write_text(json.dumps(answer))
