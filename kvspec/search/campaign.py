"""A search with the walker, and a replay. Both fill in a Summary as they go."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile
from time import monotonic

from kvspec.contract.situations import reachable_with
from kvspec.search.subjects import AnySubject, examine_saved
from kvspec.search.summary import Summary
from kvspec.search.triage import Triage
from kvspec.search.verdict import Subject
from kvspec.search.walker import Walker
from kvspec.spec.features import FEATURES, Features
from kvspec.spec.finding import Finding
from kvspec.spec.kinds import AnyScenario

DEFAULT_SECONDS = 60.0


@dataclass(frozen=True)
class Plan:
    seed: int
    seconds: float = DEFAULT_SECONDS
    scenarios: int | None = None
    """If given, it replaces the time limit."""
    features: Features | None = None
    """None means all that the engine has. One that is named but lacking makes the run inconclusive."""
    corpus: dict[str, AnyScenario] = field(default_factory=dict)
    """Replayed first, on top of the time or the count."""
    offered: tuple[str, ...] = FEATURES

    @property
    def wanted(self) -> Features:
        return frozenset(self.offered) if self.features is None else self.features

    def share_done(self, summary: Summary) -> float:
        if self.scenarios:
            return summary.scenarios / (self.scenarios + len(self.corpus))
        return summary.seconds / self.seconds


def search(
    subject: Subject,
    plan: Plan,
    summary: Summary,
    stopped: Callable[[], bool] = lambda: False,
    on_change: Callable[[str], None] = lambda doing: None,
) -> None:
    wanted = plan.wanted
    features = wanted.difference(subject.lacking)
    summary.not_checked += [f"the feature {name}: {subject.lacking[name]}" for name in sorted(wanted - features)]
    walker, triage = Walker(plan.seed, features, subject.sizes), Triage(subject, stopped)
    replay_corpus(subject, plan, summary, stopped, on_change)
    triage.findings += (each for each in summary.findings if isinstance(each, Finding))
    unsupported: Counter[str] = Counter()
    while plan.share_done(summary) < 1 and not stopped():
        on_change("searching")
        began = monotonic()
        result = subject.examine(walker.scenario())
        summary.seconds += monotonic() - began
        summary.count(result)
        walker.note(result.verdict, result.finding)
        if result.verdict == "unsupported":
            unsupported[result.reason] += 1
        if result.finding:
            on_change(f"shrinking {result.finding.key}")
            triage.consider(result.finding)
            summary.add_if_new(*triage.findings)
    summary.not_checked += [f"{count} scenarios: {reason}" for reason, count in unsupported.most_common()]
    summary.never_reached = [name for name in reachable_with(features) if not summary.situations[name]]
    doubts = {
        "interrupted": stopped(),
        "no request ran": not summary.steps,
        **triage.doubts(),
        "the engine lacks a feature that was asked for": plan.features and wanted != features,
        "a scenario was inconclusive, by its step limit or for want of a request": summary.verdicts["inconclusive"],
    }
    summary.conclude(doubts)


def replay_corpus(
    subject: AnySubject, plan: Plan, summary: Summary, stopped: Callable[[], bool], on_change: Callable[[str], None]
) -> None:
    for name, scenario in takewhile(lambda _: not stopped(), plan.corpus.items()):
        on_change("replaying the corpus")
        subject.restart()
        result = examine_saved(subject, scenario)
        summary.count(result)
        if result.finding:
            summary.findings.append(result.finding)
        elif result.verdict in ("unsupported", "inconclusive"):
            summary.not_checked.append(f"{name} in the corpus: {result.reason}")


def replay(subject: AnySubject, scenario: AnyScenario, summary: Summary) -> None:
    began = monotonic()
    result = examine_saved(subject, scenario)
    summary.seconds = monotonic() - began
    summary.count(result)
    summary.verdict, summary.reason = result.verdict, result.reason
    summary.findings = [result.finding] if result.finding else []
