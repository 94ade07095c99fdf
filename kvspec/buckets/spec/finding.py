"""What a check of buckets reports."""

from dataclasses import dataclass

from kvspec.buckets.spec.scenario import BucketScenario
from kvspec.spec.finding import Violation, key_of
from kvspec.spec.scenario import Scenario


@dataclass(frozen=True)
class BucketFinding:
    violation: Violation
    scenario: BucketScenario
    witness: Scenario | None = None
    """On this, the reference scheduler has produced the shape."""

    @property
    def key(self) -> str:
        return key_of(self.violation)

    @property
    def features(self) -> frozenset[str]:
        return self.scenario.config.features

    @property
    def situations(self) -> frozenset[str]:
        return self.scenario.config.situations

    @property
    def needs(self) -> frozenset[str]:
        return self.features | self.situations
