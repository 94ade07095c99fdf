"""A search through configs for buckets. Each config is checked whole."""

from collections import Counter
from collections.abc import Callable
from random import Random
from time import monotonic

from kvspec.buckets.search.configs import SOURCES, TRAITS, Draw, draw
from kvspec.buckets.search.targets import BucketResult, BucketSubject, BucketTarget, Survey, coverage_doubt
from kvspec.buckets.spec.finding import BucketFinding
from kvspec.search.campaign import replay_corpus
from kvspec.search.plan import Plan
from kvspec.search.summary import Summary
from kvspec.spec.finding import is_among
from kvspec.triage.triage import Sightings


class _Triage(Sightings[BucketFinding]):
    def __init__(self, subject: BucketSubject, stopped: Callable[[], bool]) -> None:
        super().__init__()
        self.subject, self.stopped = subject, stopped
        self.surveys: dict[str, dict[str, BucketFinding]] = {}
        """Shrinking passes the same plain configs again and again."""

    def consider(self, drawn: Draw, failure: BucketFinding) -> None:
        if not self.deserves_a_look(failure) or is_among(self.findings, shrunk := self._shrink(drawn, failure)):
            return
        self.subject.restart()
        confirmed = self.subject.examine(shrunk.scenario).finding
        if confirmed and confirmed.key == failure.key:
            self.findings.append(confirmed)
        else:
            self.unconfirmed.add(failure.key)

    def _shrink(self, drawn: Draw, finding: BucketFinding) -> BucketFinding:
        before = None
        while drawn != before and not self.stopped():
            before = drawn
            for trait in TRAITS:
                for simpler in drawn.simpler(trait):
                    if (name := repr(simpler)) not in self.surveys:
                        self.surveys[name] = self.subject.survey(simpler.config).findings
                    if finding.key in self.surveys[name]:
                        drawn, finding = simpler, self.surveys[name][finding.key]
                        break
        return finding


def search_buckets(
    subject: BucketSubject,
    plan: Plan,
    summary: Summary,
    stopped: Callable[[], bool] = lambda: False,
    on_change: Callable[[str], None] = lambda doing: None,
) -> None:
    """Shrinking counts toward the time here, since it is most of the work."""
    wanted = plan.wanted if plan.wanted.intersection(SOURCES) else plan.wanted.union(SOURCES)
    lacking = sorted(wanted.intersection(subject.lacking))
    summary.not_checked += [f"the feature {name}: {subject.lacking[name]}" for name in lacking]
    sources = [name for name in SOURCES if name in wanted and name not in lacking]
    replay_corpus(subject, plan, summary, stopped, on_change)
    random, triage, began = Random(plan.seed), _Triage(subject, stopped), monotonic()
    unsupported: Counter[str] = Counter()
    doubts: dict[str, object] = {}
    while sources and plan.share_done(summary) < 1 and not stopped():
        on_change("searching")
        drawn = draw(random, sources, wanted)
        survey = subject.survey(config := drawn.config)
        doubt = coverage_doubt(config, survey.warmed) if isinstance(subject, BucketTarget) and survey.warmed else ""
        doubts[doubt] = doubt
        summary.count(result := _result(survey, doubt))
        summary.situations.update(config.features | config.situations)
        unsupported[result.reason] += result.verdict == "unsupported"
        for failure in survey.findings.values():
            on_change(f"shrinking {failure.key}")
            triage.consider(drawn, failure)
        summary.add_if_new(*triage.findings)
        summary.seconds = monotonic() - began
    summary.not_checked += [f"{count} scenarios: {reason}" for reason, count in (+unsupported).most_common()]
    doubts |= {
        "interrupted": stopped(),
        "no config started": not summary.verdicts["holds"] + summary.verdicts["violated"],
        **triage.doubts(),
        "the engine lacks a feature that was asked for": (plan.features or frozenset()).intersection(lacking),
    }
    summary.conclude(doubts)


def _result(survey: Survey, doubt: str) -> BucketResult:
    if survey.not_started:
        return BucketResult(survey.not_started.verdict, survey.not_started.reason)
    return BucketResult("violated" if survey.findings else "inconclusive" if doubt else "holds", doubt)
