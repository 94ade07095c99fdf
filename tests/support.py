"""Helpers that the tests share."""

import json
import os
import subprocess
import sys
from pathlib import Path

from kvspec.buckets.search.campaign import search_buckets
from kvspec.buckets.spec.config import BUCKET_FEATURES
from kvspec.profiles.variants import variant
from kvspec.reference.engine import Reference
from kvspec.search.campaign import search
from kvspec.search.plan import Plan
from kvspec.search.summary import Summary
from kvspec.spec.config import Config
from kvspec.spec.scenario import Add, Scenario
from kvspec.subjects.backends import InProcess, Target

ROOT = Path(__file__).parent.parent
REFERENCE = InProcess(Reference())
KVSPEC = [sys.executable, "-m", "kvspec"]


def add(name, length, max_tokens=1, segment=None, **more):
    return Add(name, ((segment or name, length),), max_tokens, **more)


def scenario(*events, **knobs):
    return Scenario(Config(**knobs), events)


def searched(target, scenarios, seed=1, features=None, until=lambda summary: False):
    """Stops early once `until` is met."""
    summary = Summary("engine", seed)
    plan = Plan(seed, scenarios=scenarios, features=None if features is None else frozenset(features))
    search(target, plan, summary, stopped=lambda: until(summary))
    return summary


def searched_buckets(subject, scenarios, until=lambda summary: False):
    summary = Summary("engine", about_buckets=True)
    search_buckets(subject, Plan(1, scenarios=scenarios, offered=BUCKET_FEATURES), summary, lambda: until(summary))
    return summary


def in_process(engine):
    return Target(InProcess(engine), "a twin")


def overriding(part, **methods):
    """The reference with some methods of one part replaced."""
    return variant(type("Changed", (part,), methods))


def kvspec(*arguments, cwd, **environment):
    command = [*KVSPEC, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)


def report(folder):
    return json.loads((folder / "report.json").read_text())


def assert_bad_input(result, *words):
    assert result.returncode == 2, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    message = result.stderr.strip().splitlines()[-1]
    assert all(word in message for word in words), message
