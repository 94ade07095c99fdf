"""Gives each failure its cause, and its excuse if it is no news: the baseline lists it, or the base has it too."""

from dataclasses import dataclass, replace

from kvspec.files.baselines import Entry
from kvspec.spec.finding import AnyFinding, AnyScenario, Finding
from kvspec.spec.sizes import Sizes
from kvspec.subjects.backends import Target
from kvspec.subjects.verdict import About, Examined, Subject
from kvspec.triage.attribution import attributed, same_failure

ON_THE_BASE = "already there: the base has the same fault"


@dataclass(frozen=True)
class Triage:
    """A Subject whose failures come with their `fault` and `excuse`."""

    subject: Subject
    base: Subject | None = None
    baseline: tuple[Entry, ...] = ()

    @property
    def about(self) -> About:
        return self.subject.about

    @property
    def lacking(self) -> dict[str, str]:
        return self.subject.lacking

    @property
    def sizes(self) -> Sizes:
        return self.subject.sizes

    def restart(self) -> None:
        self.subject.restart()
        if self.base:
            self.base.restart()

    def clone(self) -> "Triage":
        return replace(self, subject=self.subject.clone(), base=self.base and self.base.clone())

    def examine(self, scenario: AnyScenario) -> Examined[AnyFinding]:
        result = self.subject.examine(scenario)
        if result.finding is None:
            return result
        return replace(result, finding=self._sort(result.finding), further=tuple(map(self._sort, result.further)))

    def _sort(self, failure: AnyFinding) -> AnyFinding:
        if isinstance(self.subject, Target) and isinstance(failure, Finding):
            failure = attributed(failure, self.subject)
        entry = next((entry for entry in self.baseline if entry.covers(failure)), None)
        return replace(failure, excuse=self._excuse_by_base(failure) or (entry.excuse if entry else ""))

    def _excuse_by_base(self, failure: AnyFinding) -> str:
        """A base that refuses the scenario, cannot run it or fails it otherwise is no excuse."""
        on_base = Triage(self.base).examine(failure.scenario).finding if self.base else None
        if on_base is None or not same_failure(failure.violation, on_base.violation):
            return ""
        if failure.fault and on_base.fault and failure.fault != on_base.fault:
            return ""
        return ON_THE_BASE


def keeps_cause(failure: AnyFinding, smaller: AnyFinding) -> bool:
    """Shrinking may reveal a cause, but must not turn one fault into another."""
    if (failure.excuse == ON_THE_BASE) != (smaller.excuse == ON_THE_BASE):
        return False
    return failure.is_modelled == smaller.is_modelled and failure.fault in ("", smaller.fault)
