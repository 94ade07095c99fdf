"""The cost of checking, each beside its yardstick in one run. Usage: speed.py [SCENARIOS]"""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import monotonic

from harness import ENGINE, cpu_seconds, timed_vllm

from kvspec.engines.launching import launch
from kvspec.engines.names import parse_engine
from kvspec.engines.worker.forks import collect_rarely
from kvspec.generate.walker import Walker
from kvspec.spec.features import FEATURES
from kvspec.spec.trace import Run, Scheduled
from kvspec.subjects.backends import quietly, reference_target
from kvspec.triage.shrinker import Shrinker


def rate(run, scenarios):
    """Steps per CPU-second."""
    began = cpu_seconds()
    outcomes = map(run, scenarios)
    steps = sum(isinstance(record, Scheduled) for each in outcomes if isinstance(each, Run) for record in each.trace)
    return steps / (cpu_seconds() - began)


def steps_and_shrinking(count):
    walker = Walker(1, frozenset(FEATURES))
    scenarios = [walker.scenario() for _ in range(count)]
    with timed_vllm() as vllm:
        worker = vllm.backend
        calls = [worker.ask(("calls", scenario)) for scenario in scenarios]
        worker.restart()
        parts = [worker.ask(("bare", scenario.config, made)) for scenario, made in zip(scenarios, calls, strict=True)]
        starting, looping, steps, _ = map(sum, zip(*parts, strict=True))
        worker.restart()
        began = cpu_seconds()
        results = list(map(vllm.examine, scenarios))
        spent = cpu_seconds() - began
        # The contract stops at a violation, so its own count leaves out some steps that were run.
        bare, checked = steps / (starting + looping), sum(result.steps for result in results) / spent
        print(f"steps per CPU-second: {checked:.0f} checked, {bare:.0f} bare, {checked / bare:.0%}")
        print(f"  with the engine's starts taken off both: {looping / (spent - starting):.0%}")
        worker.restart()
        real, reference = rate(worker.run, scenarios), rate(reference_target("reference").backend.run, scenarios)
        print(f"steps a second, unjudged: reference {reference:.0f}, vLLM {real:.0f}, {reference / real:.1f} times")
        times = []
        for finding in {result.finding.key: result.finding for result in results if result.finding}.values():
            began = monotonic()
            Shrinker(vllm, finding).shrink()
            times.append(monotonic() - began)
        print(f"shrinking {len(times)} findings: median {median(times):.1f} s, at most {max(times):.1f} s")


def seconds_of(command, **environment):
    with TemporaryDirectory() as folder:
        began = monotonic()
        subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True)
        report = Path(folder, "report.json")
        return monotonic() - began, json.loads(report.read_text()) if report.exists() else None


def check(*options):
    return seconds_of([sys.executable, "-m", "kvspec", "check", ENGINE, "--seed=1", "--json=report.json", *options])


def start_up_and_jobs(count):
    how = launch(parse_engine(ENGINE), quietly)
    environment = how.environment | {"PYTHONPATH": os.pathsep.join(map(str, how.paths))}
    importing = [how.python, "-c", "import vllm.engine.arg_utils, vllm.v1.engine.core"]
    pairs = [(check("--scenarios=2", "--jobs=1")[0], seconds_of(importing, **environment)[0]) for _ in range(3)]
    ours, theirs = map(median, zip(*pairs, strict=True))
    print(f"start-up: {ours:.1f} s, importing the engine {theirs:.1f} s, {ours / theirs:.2f} times")
    (one, first), (two, second) = (check(f"--scenarios={count}", f"--jobs={jobs}") for jobs in (1, 2))
    print(f"{count} scenarios and {len(first['findings'])} findings: {one:.0f} s with one job, {two:.0f} s with two")
    print(f"  {one / two:.2f} times, and {(one - ours) / (two - ours):.2f} times after start-up")
    assert first["findings"] == second["findings"]


if __name__ == "__main__":
    collect_rarely()
    count = int(sys.argv[1]) if sys.argv[1:] else 450
    steps_and_shrinking(count)
    start_up_and_jobs(count)
