"""Findings that a project already knows of."""

from dataclasses import dataclass

from kvspec.spec.kinds import AnyFinding, AnyScenario


@dataclass(frozen=True)
class Entry:
    key: str
    features: frozenset[str]
    situations: frozenset[str]
    scenario: AnyScenario
    """Replayed to see whether the entry still applies."""
    reason: str = ""

    @property
    def needs(self) -> frozenset[str]:
        return self.features | self.situations


def entry_for(finding: AnyFinding) -> Entry:
    return Entry(finding.key, finding.features, finding.situations, finding.scenario)
