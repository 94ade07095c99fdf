"""What `check` and `diff` share: the options of a search, and running one against a baseline."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from random import randrange

from kvspec.cli import session
from kvspec.cli.interrupts import Interrupts
from kvspec.cli.outputs import Outputs
from kvspec.engines.store import Progress
from kvspec.files.baselines import baseline_text, load_baseline
from kvspec.files.scenarios import load_corpus
from kvspec.files.settings import Settings
from kvspec.search import campaign, known
from kvspec.search.buckets.campaign import search_buckets
from kvspec.search.buckets.targets import BucketSubject
from kvspec.search.subjects import AnySubject
from kvspec.search.summary import Summary
from kvspec.spec.buckets.config import BUCKET_FEATURES
from kvspec.spec.difference import AGREEMENT
from kvspec.spec.errors import KvspecError
from kvspec.spec.features import FEATURES, parse_features


@dataclass(frozen=True)
class SearchOptions:
    """As on the command line. What is None comes from the settings."""

    seconds: float | None
    scenarios: int | None
    seed: int | None
    features: str | None
    corpus: Path | None
    baseline: Path | None
    update_baseline: bool


class Search:
    """Reads every file and checks every path at once, before an engine takes its time to start."""

    def __init__(self, options: SearchOptions, settings: Settings, outputs: Outputs, buckets: bool) -> None:
        self.plan = _plan(options, settings, buckets)
        self.outputs = session.with_folder(outputs, settings)
        path = options.baseline or (Path(settings.baseline) if settings.baseline else None)
        if options.update_baseline and path is None:
            raise KvspecError("--update-baseline needs --baseline FILE")
        self.baseline = load_baseline(path) if path and (path.exists() or not options.update_baseline) else []
        self.to_update = path if options.update_baseline else None
        self.outputs.require_writable(*filter(None, [path]))
        if self.to_update:
            replace(self.outputs, more={self.to_update: ""}).require_writable()

    def run(
        self,
        subject: AnySubject,
        summary: Summary,
        progress: Progress,
        interrupts: Interrupts,
        excuse: Callable[[], None] = lambda: None,
    ) -> None:
        """`excuse` may set further findings aside."""

        def on_change(doing: str) -> None:
            steps = "" if summary.about_buckets else f"{summary.steps:,} steps, "
            counts = f"{summary.scenarios:,} scenarios, {steps}{len(summary.findings)} found"
            progress(f"{doing}: {counts}", min(1, self.plan.share_done(summary)))

        interrupts.patient = True
        # One file can serve both commands, and each leaves the other's entries alone.
        foreign = [entry for entry in self.baseline if entry.key.startswith(AGREEMENT) != summary.compares]
        entries = known.still_reproducing(subject, [entry for entry in self.baseline if entry not in foreign], summary)
        try:
            if isinstance(subject, BucketSubject):
                search_buckets(subject, self.plan, summary, interrupts.stopped, on_change)
            else:
                campaign.search(subject, self.plan, summary, interrupts.stopped, on_change)
        finally:
            # A search that is cut short must not fail on what is known either.
            if self.to_update:
                entries = known.with_new_entries(entries, summary)
                self.outputs.more[self.to_update] = baseline_text(entries + foreign)
            known.excuse_by_baseline(entries, summary)
            excuse()


def _plan(options: SearchOptions, settings: Settings, buckets: bool) -> campaign.Plan:
    seconds, scenarios = options.seconds, options.scenarios
    if seconds is None and scenarios is None:
        seconds, scenarios = settings.time, settings.scenarios
    elif seconds is not None and scenarios is not None:
        raise KvspecError("give --time or --scenarios, not both")
    elif seconds is not None:
        session.require_seconds("--time", seconds)
    offered = BUCKET_FEATURES if buckets else FEATURES
    names = settings.features_among(offered) if options.features is None else options.features.split(",")
    corpus = options.corpus or settings.corpus
    return campaign.Plan(
        seed=next(each for each in (options.seed, settings.seed, randrange(10**6)) if each is not None),
        seconds=seconds or campaign.DEFAULT_SECONDS,
        scenarios=scenarios,
        features=None if names is None else parse_features(names, offered),
        offered=offered,
        corpus=load_corpus(Path(corpus)) if corpus else {},
    )
