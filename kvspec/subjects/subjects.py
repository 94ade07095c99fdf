"""Engines and pairs of either kind: with a scheduler, or with buckets."""

from contextlib import AbstractContextManager

from kvspec.buckets.search.targets import BucketSubject, BucketTarget, open_buckets
from kvspec.buckets.spec.scenario import BucketScenario
from kvspec.engines.install.store import Progress
from kvspec.engines.names import parse_engine
from kvspec.spec.features import Features
from kvspec.spec.kinds import AnyFinding, AnyScenario
from kvspec.subjects.backends import Target, open_engine, quietly
from kvspec.subjects.verdict import Examined, Subject

AnySubject = Subject | BucketSubject
AnyTarget = Target | BucketTarget


def have_buckets(*engines: str) -> bool:
    """Plain `reference` goes with either kind."""
    return any(engine.has_buckets for engine in list(map(parse_engine, engines)))


def wants_buckets(scenario: AnyScenario, *engines: str) -> bool:
    return isinstance(scenario, BucketScenario) if set(engines) == {"reference"} else have_buckets(*engines)


def open_target(
    engine: str, buckets: bool, features: Features, progress: Progress = quietly
) -> AbstractContextManager[AnyTarget]:
    return open_buckets(engine) if buckets else open_engine(engine, features, progress)


def examine_saved(subject: AnySubject, scenario: AnyScenario) -> Examined[AnyFinding]:
    if isinstance(subject, BucketSubject):
        if isinstance(scenario, BucketScenario):
            return subject.examine(scenario)
        return Examined("unsupported", "the scenario is about scheduling, and this engine has only buckets")
    if isinstance(scenario, BucketScenario):
        return Examined("unsupported", "the scenario is about buckets, and this engine has none")
    return subject.examine(scenario)
