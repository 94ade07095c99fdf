"""Turns failing scenarios into distinct findings, without shrinking the same bug over and over."""

from collections import Counter
from collections.abc import Callable
from typing import Generic

from kvspec.spec.finding import Finding, Known, covering, is_among
from kvspec.subjects.verdict import Subject
from kvspec.triage.shrinker import Shrinker


class Sightings(Generic[Known]):
    def __init__(self) -> None:
        self.findings: list[Known] = []
        self.unconfirmed: set[str] = set()
        """Keys that were seen, but did not come back in a fresh worker."""
        self.repeats: Counter[tuple[str, frozenset[str]]] = Counter()

    def copy(self) -> "Sightings[Known]":
        other: Sightings[Known] = Sightings()
        other.findings, other.unconfirmed, other.repeats = [*self.findings], {*self.unconfirmed}, self.repeats.copy()
        return other

    def doubts(self) -> dict[str, object]:
        keys = ", ".join(sorted(self.unconfirmed))
        return {f"seen but not confirmed in a fresh worker: {keys}": keys}

    def deserves_a_look(self, failure: Known) -> bool:
        """A known finding may hide another, so its 2nd, 4th, 8th... apparent repeat is looked into."""
        known = covering(self.findings, failure)
        if known is None and failure.key not in self.unconfirmed:
            return True
        identity = (failure.key, known.needs if known else frozenset())
        self.repeats[identity] += 1
        return self.repeats[identity] > 1 and self.repeats[identity].bit_count() == 1


class Triage(Sightings[Finding]):
    def __init__(self, subject: Subject, stopped: Callable[[], bool]) -> None:
        super().__init__()
        self.subject, self.stopped = subject, stopped

    def consider(self, failure: Finding) -> None:
        if not self.deserves_a_look(failure):
            return
        shrinker = Shrinker(self.subject, failure, self.stopped)
        if is_among(self.findings, shrinker.drop_what_is_not_needed()):
            return
        finding = shrinker.shrink()
        if finding is None:
            self.unconfirmed.add(failure.key)
        elif not is_among(self.findings, finding):
            self.findings.append(finding)
