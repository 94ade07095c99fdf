"""Makes a finding's scenario small, keeping its key and its cause."""

from collections.abc import Callable, Iterator
from typing import Protocol

from kvspec.spec.finding import AnyFinding, Finding
from kvspec.spec.scenario import Scenario
from kvspec.subjects.verdict import Subject
from kvspec.triage import moves
from kvspec.triage.remedies import with_remedies
from kvspec.triage.triage import keeps_cause

RUNS = 400
"""The effort is counted in runs, not seconds, so that a seed gives the same finding on every machine."""
RUNS_PER_SPIN = 80
"""An engine that spins takes seconds to be sure of."""


Stopped = Callable[[], bool]


class AnyShrinker(Protocol):
    def reduce(self) -> AnyFinding:
        """The quick part: enough to tell whether this failure is like an earlier one."""

    def shrink(self) -> AnyFinding | None:
        """The smallest form, or None if it does not replay in a fresh worker."""


class Shrinker:
    keeps_config = False

    def __init__(self, subject: Subject, finding: Finding, stopped: Stopped = lambda: False) -> None:
        self.subject, self.best, self.stopped = subject, finding, stopped
        self.tried = {repr(finding.scenario)}
        self.runs_left = RUNS
        self.put_off: set[str] = set()
        """Scenarios that fail with the same key, but for a known cause."""
        self.takes_any_cause = False

    def reduce(self) -> Finding:
        self._exhaust(moves.drop_events)
        self._exhaust(moves.drop_features)
        return self.best

    def shrink(self) -> Finding | None:
        self._simplify()
        if self.put_off and not (self.best.fault or self.best.excuse):
            # Keeping clear of known faults so far has stopped a new one from shrinking into them. If its smallest
            # form still does, it was a known one that a difference in policy had disguised.
            self.takes_any_cause, self.runs_left = True, RUNS
            self.tried -= self.put_off
            self._simplify()
        self.runs_left = 1
        self._attempt(moves.renamed(self.best.scenario))
        self.subject.restart()
        again = self.subject.examine(self.best.scenario).finding
        if not isinstance(again, Finding) or again.key != self.best.key:
            return None
        return again if again.excuse or self.stopped() or self.keeps_config else with_remedies(self.subject, again)

    def _simplify(self) -> None:
        before = None
        while before is not self.best:
            before = self.best
            self.reduce()
            self._exhaust(moves.drop_details)
            index = 0
            while index < len(dials := moves.dials(self.best.scenario)):
                self._turn(dials[index])
                index += 1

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
        if not isinstance(finding, Finding) or finding.key != self.best.key:
            return False
        if not keeps_cause(self.best, finding) and not self.takes_any_cause:
            self.put_off.add(repr(scenario))
            return False
        self.best = finding
        return True
