"""A search through configs for buckets, as a kind of check. Each config is checked whole."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from itertools import count
from random import Random
from time import monotonic

from kvspec.buckets.contract import OF_BUCKETS
from kvspec.buckets.finding import BucketFinding
from kvspec.buckets.search.configs import SOURCES, TRAITS, Draw, draw
from kvspec.buckets.search.pair import BucketPair
from kvspec.buckets.search.targets import PADDING_LIMITS, BucketTarget, open_buckets
from kvspec.buckets.spec.config import BUCKET_FEATURES
from kvspec.engines.install.store import Progress
from kvspec.generate.sources import Listed
from kvspec.search.batch import Batch
from kvspec.search.kinds import NEVER_IN_PLAY, NOT_EXERCISED, Kind
from kvspec.search.loop import Loop
from kvspec.search.plan import Plan
from kvspec.search.results import Stats, applying
from kvspec.spec.features import Features
from kvspec.spec.finding import AnyFinding
from kvspec.spec.sizes import Sizes
from kvspec.subjects.verdict import Subject
from kvspec.triage.shrinker import Stopped
from kvspec.triage.triage import keeps_cause

Surveys = dict[str, dict[str, AnyFinding]]
"""The failures of each config by key. Shrinking passes the same plain configs again and again."""


class _Buckets(Kind):
    features = BUCKET_FEATURES
    can_be_split = False

    def open(
        self, engine: str, features: Features, progress: Progress, waivers: Mapping[str, str]
    ) -> AbstractContextManager[Subject]:
        return open_buckets(engine, waivers)

    def pair(self, first: Subject, second: Subject, ignored: frozenset[str], outcomes_only: bool) -> Subject:
        assert isinstance(first, BucketTarget) and isinstance(second, BucketTarget)
        return BucketPair((first, second), (first.name, second.name), ignored, outcomes_only)

    def wanted(self, named: Features | None) -> Features:
        wanted = super().wanted(named)
        return wanted if wanted.intersection(SOURCES) else wanted.union(SOURCES)

    def batches(self, loop: Loop, plan: Plan, features: Features, sizes: Sizes) -> Iterator[Batch]:
        """Shrinking counts toward the time here, since it is most of the work."""
        sources = [name for name in SOURCES if name in features]
        surveys: Surveys = {}
        random, end = Random(plan.seed), monotonic() + plan.seconds
        for place in range(plan.scenarios) if plan.scenarios else count():
            if not sources or (not plan.scenarios and monotonic() >= end):
                return
            shrinker = partial(_Shrinker, surveys)
            yield Batch(Listed([draw(random, sources, features)]), place, shrinker=shrinker, seen=loop.seen)

    def idle(self, named: Features, stats: Stats) -> tuple[str, ...]:
        if not stats.verdicts["holds"] + stats.verdicts["violated"]:
            return ("no config started",)
        unused = ", ".join(sorted(named.difference(stats.situations)))
        return applying({f"{NEVER_IN_PLAY}: {unused}": unused})

    def never_reached(self, features: Features, stats: Stats) -> tuple[str, ...]:
        return ()

    def gaps(self, stats: Stats) -> Iterator[tuple[str, str]]:
        started = stats.verdicts["holds"] + stats.verdicts["violated"]
        for name in (*OF_BUCKETS, "no-crash"):
            is_tested = started and (name != "bucket-padding" or stats.situations[PADDING_LIMITS])
            yield name, "" if is_tested else NOT_EXERCISED


BUCKETS = _Buckets()


class _Shrinker:
    def __init__(self, surveys: Surveys, subject: Subject, failure: BucketFinding, stopped: Stopped) -> None:
        self.surveys, self.subject, self.best, self.stopped = surveys, subject, failure, stopped

    def reduce(self, takes_any_cause: bool = False) -> BucketFinding:
        before = None
        while before is not self.best and not self.stopped():
            before = self.best
            for trait in TRAITS:
                assert self.best.drawn
                for simpler in self.best.drawn.simpler(trait):
                    failure = self._failures(simpler).get(self.best.key)
                    if isinstance(failure, BucketFinding) and (takes_any_cause or keeps_cause(self.best, failure)):
                        self.best = failure
                        break
        return self.best

    def shrink(self) -> AnyFinding | None:
        self.reduce(takes_any_cause=True)
        self.subject.restart()
        again = self.subject.examine(self.best.scenario).finding
        return again if again and again.key == self.best.key else None

    def _failures(self, drawn: Draw) -> dict[str, AnyFinding]:
        if (name := repr((drawn.source, drawn.choices))) not in self.surveys:
            result = self.subject.examine(replace(drawn, needs_proof=False))
            self.surveys[name] = {each.key: each for each in (result.finding, *result.further) if each}
        return self.surveys[name]
