"""The unit of a search's work. A stint is plain data, so any process that has the engine can run it."""

from collections import Counter
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from time import monotonic
from typing import Protocol

from kvspec.generate.guide import Guide, Meetings, meetings
from kvspec.search.summary import Summary
from kvspec.spec.features import Features
from kvspec.spec.finding import Finding, Identified, Lead, is_among
from kvspec.spec.scenario import Scenario
from kvspec.subjects.backends import lines_of
from kvspec.subjects.verdict import Subject, Verdict
from kvspec.triage.remedies import with_remedies
from kvspec.triage.shrinker import Shrinker
from kvspec.triage.triage import Sightings


class Source(Protocol):
    def scenario(self) -> Scenario | None: ...

    def note(self, verdict: Verdict, finding: Finding | None) -> None:
        """What became of the latest scenario."""


@dataclass
class Harvest:
    place: int
    counts: Summary = field(default_factory=lambda: Summary(""))
    unsupported: Counter[str] = field(default_factory=Counter)
    failures: list[Finding] = field(default_factory=list)
    """Those that looked new, without the events and features that they do not need."""
    failed_features: Counter[Features] = field(default_factory=Counter)
    repeats: Counter[tuple[str, frozenset[str]]] = field(default_factory=Counter)
    kept: list[tuple[Scenario, Meetings]] = field(default_factory=list)
    lines: dict[str, set[int]] = field(default_factory=dict)


@dataclass
class Stint:
    place: int
    source: Source
    seconds: float | None = None
    """With None it lasts as long as its source."""
    sightings: Sightings[Identified] = field(default_factory=Sightings)
    guide: Guide = field(default_factory=Guide)
    notes_lines: bool = False

    def __call__(self, subject: Subject, stopped: Callable[[], bool]) -> Harvest:
        harvest, repeats = Harvest(self.place), copy(self.sightings.repeats)
        if self.notes_lines:
            lines_of(subject)
        while not stopped() and (self.seconds is None or harvest.counts.seconds < self.seconds):
            began = monotonic()
            if (scenario := self.source.scenario()) is None:
                break
            result = subject.examine(scenario)
            self.source.note(result.verdict, result.finding)
            if self.guide.offer(scenario, met := meetings(scenario, result)):
                harvest.kept.append((scenario, met))
            harvest.counts.count(result)
            harvest.counts.seconds += monotonic() - began
            if result.verdict == "unsupported":
                harvest.unsupported[result.reason] += 1
            if result.finding:
                harvest.failed_features[result.finding.features] += 1
                self._look_into(result.finding, subject, stopped, harvest)
        harvest.repeats = self.sightings.repeats - repeats
        harvest.lines = lines_of(subject).lines if self.notes_lines else {}
        return harvest

    def _look_into(self, failure: Finding, subject: Subject, stopped: Callable[[], bool], harvest: Harvest) -> None:
        if self.sightings.deserves_a_look(failure):
            smaller = Shrinker(subject, failure, stopped).drop_what_is_not_needed()
            if not is_among(self.sightings.findings, smaller):
                self.sightings.findings.append(Lead(smaller.key, smaller.needs, self.place))
                harvest.failures.append(smaller)


def shrink(failure: Finding, is_late: bool, subject: Subject, stopped: Callable[[], bool]) -> Finding | None:
    """Once the search has been stopped, this only confirms the failure."""
    finding = Shrinker(subject, failure, lambda: is_late or stopped()).shrink()
    return with_remedies(subject, finding) if finding and not is_late else finding
