"""Makes a finding's scenario small, keeping its key."""

from collections.abc import Callable, Iterator

from kvspec.spec.finding import Finding
from kvspec.spec.scenario import Scenario
from kvspec.subjects.verdict import Subject
from kvspec.triage import moves

RUNS = 400
"""The effort is counted in runs, not seconds, so that a seed gives the same finding on every machine."""
RUNS_PER_SPIN = 80
"""An engine that spins takes seconds to be sure of."""


class Shrinker:
    keeps_config = False

    def __init__(self, subject: Subject, finding: Finding, stopped: Callable[[], bool] = lambda: False) -> None:
        self.subject, self.best, self.stopped = subject, finding, stopped
        self.tried = {repr(finding.scenario)}
        self.runs_left = RUNS

    def drop_what_is_not_needed(self) -> Finding:
        """The quick part: enough to tell whether this finding is one that is already known."""
        self._exhaust(moves.drop_events)
        self._exhaust(moves.drop_features)
        return self.best

    def shrink(self) -> Finding | None:
        """The smallest form, or None if it does not replay in a fresh worker."""
        before = None
        while before is not self.best:
            before = self.best
            self.drop_what_is_not_needed()
            self._exhaust(moves.drop_details)
            index = 0
            while index < len(dials := moves.dials(self.best.scenario)):
                self._turn(dials[index])
                index += 1
        self.runs_left = 1
        self._attempt(moves.renamed(self.best.scenario))
        self.subject.restart()
        again = self.subject.examine(self.best.scenario).finding
        return again if again and again.key == self.best.key else None

    def _exhaust(self, candidates: Callable[[Scenario], Iterator[Scenario]]) -> None:
        while any(self._attempt(candidate) for candidate in candidates(self.best.scenario)):
            pass

    def _turn(self, dial: moves.Dial) -> None:
        """Tries the goal, then the same place in an earlier block, then halves the distance."""
        scenario = self.best.scenario
        failing, passing = dial.value, dial.goal
        if self._attempt(dial.set(dial.goal, scenario)):
            return
        block = scenario.config.block_size
        if dial.goal == 1:
            earlier = range((failing - 1) % block + 1, failing, block)[:3]
            failing = next((value for value in earlier if self._attempt(dial.set(value, scenario))), failing)
        while abs(failing - passing) > 1:
            middle = (failing + passing) // 2
            if self._attempt(dial.set(middle, scenario)):
                failing = middle
            else:
                passing = middle

    def _attempt(self, scenario: Scenario) -> bool:
        if self.runs_left <= 0 or self.stopped() or repr(scenario) in self.tried:
            return False
        if self.keeps_config and scenario.config != self.best.scenario.config:
            return False
        # A block size that the search avoids on this engine is no simpler.
        block = scenario.config.block_size
        if block != self.best.scenario.config.block_size and block not in self.subject.sizes.get("block_size", [block]):
            return False
        self.tried.add(repr(scenario))
        finding = self.subject.examine(scenario).finding
        self.runs_left -= RUNS_PER_SPIN if finding and finding.key.endswith("spin") else 1
        if finding is None or finding.key != self.best.key:
            return False
        self.best = finding
        return True
