"""A search, and a replay. Both fill in a Summary as they go."""

from collections.abc import Callable
from contextlib import nullcontext
from itertools import takewhile
from time import monotonic

from kvspec.contract.situations import reachable_with
from kvspec.search.crews import Crew, local_crew
from kvspec.search.dispatch import Dispatch
from kvspec.search.plan import Plan
from kvspec.search.summary import Summary
from kvspec.spec.kinds import AnyScenario
from kvspec.spec.scenario import Scenario
from kvspec.subjects.subjects import AnySubject, examine_saved
from kvspec.subjects.verdict import Subject

NOTHING_RAN = "no request ran"


def search(
    subject: Subject,
    plan: Plan,
    summary: Summary,
    stopped: Callable[[], bool] = lambda: False,
    on_change: Callable[[str], None] = lambda doing: None,
    crew: Crew | None = None,
) -> list[Scenario]:
    """Returns the scenarios that are worth keeping for the next search."""
    wanted = plan.wanted
    features = wanted.difference(subject.lacking)
    summary.not_checked += [f"the feature {name}: {subject.lacking[name]}" for name in sorted(wanted - features)]
    if plan.replays:
        replay_corpus(subject, plan, summary, stopped, on_change)
    jobs = min(plan.jobs, len(plan.parts()) or plan.jobs)
    with nullcontext(crew) if crew else local_crew(subject, jobs, stopped) as hands:
        dispatch = Dispatch(subject.sizes, plan, features, summary, hands)
        dispatch.run(stopped, on_change)
    summary.not_checked += [f"{count} scenarios: {reason}" for reason, count in dispatch.unsupported.most_common()]
    summary.never_reached = [name for name in reachable_with(features) if not summary.situations[name]]
    doubts = {
        "interrupted": stopped(),
        NOTHING_RAN: not summary.steps,
        **dispatch.sightings.doubts(),
        "the engine lacks a feature that was asked for": plan.features and wanted != features,
        "a scenario was inconclusive, by its step limit or for want of a request": summary.verdicts["inconclusive"],
    }
    summary.conclude(doubts)
    return dispatch.guide.kept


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
