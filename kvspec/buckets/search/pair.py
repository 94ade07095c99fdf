"""`agreement` for buckets: two engines warm the same ones, and give each shape the same."""

from collections.abc import Iterator
from dataclasses import dataclass

from kvspec.buckets.finding import BucketFinding
from kvspec.buckets.search.probes import lookups_of
from kvspec.buckets.search.targets import BucketSubject, BucketTarget, Survey
from kvspec.buckets.spec.config import BucketConfig
from kvspec.buckets.spec.engine import Answers, BucketOutcome, Lookup
from kvspec.buckets.spec.scenario import BucketScenario, Probe
from kvspec.buckets.spec.shapes import PHASES
from kvspec.spec.difference import AGREEMENT
from kvspec.spec.finding import Violation
from kvspec.spec.trace import Crashed, NotStarted
from kvspec.subjects.pair import PLACES, about_pair
from kvspec.subjects.verdict import About

Difference = tuple[Violation, tuple[Probe, ...]]


@dataclass(frozen=True)
class BucketPair(BucketSubject):
    targets: tuple[BucketTarget, BucketTarget]
    names: tuple[str, str]
    ignored: frozenset[str] = frozenset()
    outcomes_only: bool = False

    @property
    def about(self) -> About:
        return about_pair([each.about for each in self.targets], self.names, self.ignored, self.outcomes_only)

    @property
    def intended(self) -> frozenset[str]:
        return self.ignored.union({"buckets", "lookup"} if self.outcomes_only else ())

    @property
    def lacking(self) -> dict[str, str]:
        return self.targets[0].lacking | self.targets[1].lacking

    def restart(self) -> None:
        for target in self.targets:
            target.restart()

    def outcome(self, config: BucketConfig, lookups: list[Lookup]) -> BucketOutcome:
        """The first engine's buckets decide which shapes are compared."""
        return self.targets[0].outcome(config, lookups)

    def judge(self, config: BucketConfig, probes: list[Probe]) -> Survey:
        outcomes = [target.outcome(config, lookups_of(probes)) for target in self.targets]
        for name, outcome in zip(self.names, outcomes, strict=True):
            if isinstance(outcome, NotStarted) and outcome.verdict == "unsupported":
                return Survey(not_started=NotStarted("unsupported", f"{name}: {outcome.reason}"))
        if all(isinstance(outcome, NotStarted) for outcome in outcomes):
            return Survey(not_started=NotStarted("refused", "both engines refuse the config"))
        for violation, shown in self._differences(config, *outcomes):
            if violation.clause not in self.intended:
                finding = BucketFinding(violation, BucketScenario(config, shown))
                return Survey({finding.key: finding})
        return Survey()

    def _differences(self, config: BucketConfig, first: BucketOutcome, second: BucketOutcome) -> Iterator[Difference]:
        if not (isinstance(first, Answers) and isinstance(second, Answers)):
            if type(first) is not type(second):
                kind = "refusal" if NotStarted in (type(first), type(second)) else "verdict"
                yield self._differ(kind, "", "the config", _fate(first), _fate(second)), ()
            return
        for phase in PHASES:
            own, other = (set(each.warmed.buckets[phase]) for each in (first, second))
            if odd := own ^ other:
                said = ["warmed" if min(odd) in each else "not warmed" for each in (own, other)]
                what = f"the {phase} bucket {min(odd)}, one of {len(odd):,} that differ"
                yield self._differ("buckets", phase, what, *said), (Probe("bucket", phase, min(odd)),)
        for (phase, shape), found in first.found.items():
            if first.warmed.buckets[phase] == second.warmed.buckets[phase] and found != second.found[phase, shape]:
                said = [f"given {each.found[phase, shape]}" for each in (first, second)]
                probe = Probe("coverage", phase, shape)
                yield self._differ("lookup", phase, f"the {phase} shape {shape}", *said), (probe,)
        if "buckets" in self.intended:
            broken = [target.survey(config).findings.keys() for target in self.targets]
            for key in sorted(broken[0] ^ broken[1]):
                said = [f"breaks {key}" if key in keys else "does not" for keys in broken]
                subject = f"{PLACES[key in broken[1]]}-breaks-{'-'.join(key.split(':')[:2])}"
                yield self._differ("verdict", subject, "the contract", *said), ()

    def _differ(self, kind: str, subject: str, what: str, *said: str) -> Violation:
        message = f"{what}: {said[0]} on {self.names[0]}; {said[1]} on {self.names[1]}"
        return Violation(AGREEMENT, kind, message, subject)


def _fate(outcome: BucketOutcome) -> str:
    if isinstance(outcome, Crashed):
        return f"crashes ({outcome.detail})"
    return f"refused ({outcome.reason})" if isinstance(outcome, NotStarted) else "accepted"
