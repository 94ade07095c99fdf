"""Findings that a project already knows of."""

from collections.abc import Iterable
from dataclasses import dataclass

from kvspec.spec.finding import Finding
from kvspec.spec.scenario import Scenario


@dataclass(frozen=True)
class Entry:
    key: str
    features: frozenset[str]
    situations: frozenset[str]
    scenario: Scenario
    """Replayed to see whether the entry still applies."""
    reason: str = ""

    @property
    def needs(self) -> frozenset[str]:
        return self.features | self.situations


def entry_for(finding: Finding) -> Entry:
    return Entry(finding.key, finding.features, finding.situations, finding.scenario)


def covering(entries: Iterable[Entry], finding: Finding) -> Entry | None:
    """The closest entry with the finding's key that needs nothing which the finding does not."""
    matches = (entry for entry in entries if entry.key == finding.key and entry.needs <= finding.needs)
    return max(matches, key=lambda entry: len(entry.needs), default=None)
