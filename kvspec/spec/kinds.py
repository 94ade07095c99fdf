"""Scenarios and findings come in two kinds: about scheduling, and about buckets."""

from kvspec.buckets.spec.finding import BucketFinding
from kvspec.buckets.spec.scenario import BucketScenario
from kvspec.spec.features import Features, features_of
from kvspec.spec.finding import Finding
from kvspec.spec.scenario import Scenario

AnyScenario = Scenario | BucketScenario
AnyFinding = Finding | BucketFinding


def features_to_start(scenario: AnyScenario) -> Features:
    """Those that a scheduler is tried out with before it runs the scenario."""
    return features_of(scenario) if isinstance(scenario, Scenario) else frozenset()
