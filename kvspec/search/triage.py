"""Turns failing scenarios into distinct findings, without shrinking the same bug over and over."""

from collections import Counter
from collections.abc import Callable

from kvspec.search.shrinker import Shrinker
from kvspec.spec.engine import Backend
from kvspec.spec.finding import Finding


class Triage:
    def __init__(self, backend: Backend, stopped: Callable[[], bool]) -> None:
        self.backend, self.stopped = backend, stopped
        self.findings: list[Finding] = []
        self.unconfirmed: set[str] = set()
        """Keys that were seen, but did not come back in a fresh worker."""
        self.repeats: Counter[tuple[str, frozenset[str]]] = Counter()

    def consider(self, failure: Finding) -> None:
        if not self._deserves_a_look(failure):
            return
        shrinker = Shrinker(self.backend, failure, self.stopped)
        if self._explanation(shrinker.drop_what_is_not_needed(), exactly=True):
            return
        finding = shrinker.shrink()
        if finding is None:
            self.unconfirmed.add(failure.key)
        elif not self._explanation(finding, exactly=True):
            self.findings.append(finding)

    def doubts(self) -> dict[str, object]:
        keys = ", ".join(sorted(self.unconfirmed))
        return {f"seen but not confirmed in a fresh worker: {keys}": keys}

    def _deserves_a_look(self, failure: Finding) -> bool:
        """A known finding may hide another, so its 2nd, 4th, 8th... apparent repeat is looked into."""
        known = self._explanation(failure, exactly=False)
        if known is None and failure.key not in self.unconfirmed:
            return True
        identity = (failure.key, known.needs if known else frozenset())
        self.repeats[identity] += 1
        return self.repeats[identity] > 1 and self.repeats[identity].bit_count() == 1

    def _explanation(self, failure: Finding, exactly: bool) -> Finding | None:
        matches = (
            known
            for known in self.findings
            if known.key == failure.key and (known.needs == failure.needs if exactly else known.needs <= failure.needs)
        )
        return max(matches, key=lambda known: len(known.needs), default=None)
