"""A search with the walker, and a replay. Both fill in a Summary as they go."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

from kvspec.contract.situations import reachable_with
from kvspec.search.backends import Target
from kvspec.search.summary import Summary
from kvspec.search.triage import Triage
from kvspec.search.verdict import examine
from kvspec.search.walker import Walker
from kvspec.spec.features import FEATURES, Features
from kvspec.spec.scenario import Scenario

DEFAULT_SECONDS = 60.0


@dataclass(frozen=True)
class Plan:
    seed: int
    seconds: float = DEFAULT_SECONDS
    scenarios: int | None = None
    """If given, it replaces the time limit."""
    features: Features | None = None
    """None means all that the engine has. One that is named but lacking makes the run inconclusive."""

    def share_done(self, summary: Summary) -> float:
        return summary.scenarios / self.scenarios if self.scenarios else summary.seconds / self.seconds


def search(
    target: Target,
    plan: Plan,
    summary: Summary,
    stopped: Callable[[], bool] = lambda: False,
    on_change: Callable[[str], None] = lambda doing: None,
) -> None:
    wanted = frozenset(FEATURES) if plan.features is None else plan.features
    features = wanted.difference(target.lacking)
    summary.not_checked += [f"the feature {name}: {target.lacking[name]}" for name in sorted(wanted - features)]
    walker, triage = Walker(plan.seed, features), Triage(target.backend, stopped)
    summary.findings = triage.findings
    unsupported: Counter[str] = Counter()
    while plan.share_done(summary) < 1 and not stopped():
        on_change("searching")
        began = monotonic()
        result = examine(target.backend, walker.scenario())
        summary.seconds += monotonic() - began
        summary.count(result)
        if result.verdict == "unsupported":
            unsupported[result.reason] += 1
        if result.finding:
            on_change(f"shrinking {result.finding.key}")
            walker.note_failure(result.finding.features)
            triage.consider(result.finding)
    summary.not_checked += [f"{count} scenarios: {reason}" for reason, count in unsupported.most_common()]
    summary.never_reached = [name for name in reachable_with(features) if not summary.situations[name]]
    doubts = {
        "interrupted": stopped(),
        "no request ran": not summary.steps,
        **triage.doubts(),
        "the engine lacks a feature that was asked for": plan.features and wanted != features,
        "a drain reached its step limit": summary.verdicts["inconclusive"],
    }
    summary.conclude(doubts)


def replay(target: Target, scenario: Scenario, summary: Summary) -> None:
    began = monotonic()
    result = examine(target.backend, scenario)
    summary.seconds = monotonic() - began
    summary.count(result)
    summary.verdict, summary.reason = result.verdict, result.reason
    summary.findings = [result.finding] if result.finding else []
