"""What `check` and `diff` share: running a search against a baseline, and keeping what it leaves."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from kvspec.buckets.search.campaign import search_buckets
from kvspec.buckets.search.targets import BucketSubject
from kvspec.cli import session
from kvspec.cli.interrupts import Interrupts
from kvspec.cli.outputs import Outputs
from kvspec.cli.planning import SearchOptions, planned
from kvspec.engines.install.store import Progress
from kvspec.engines.worker.messages import Reached
from kvspec.files.baselines import baseline_text, load_baseline
from kvspec.files.scenarios import keep_in_corpus
from kvspec.files.settings import Settings, with_paths
from kvspec.generate.guide import MOST_KEPT
from kvspec.search import campaign, cluster
from kvspec.search.crews import Stopped
from kvspec.search.lines import coverage_of, coverage_text, note_coverage
from kvspec.search.merging import shard_of
from kvspec.search.summary import Summary
from kvspec.spec.difference import AGREEMENT
from kvspec.spec.errors import KvspecError
from kvspec.subjects.backends import lines_of
from kvspec.subjects.pair import Pair
from kvspec.subjects.subjects import AnySubject
from kvspec.subjects.verdict import Subject
from kvspec.triage import known


class Search:
    """Reads every file and checks every path at once, before an engine takes its time to start."""

    def __init__(self, options: SearchOptions, settings: Settings, outputs: Outputs, buckets: bool) -> None:
        self.options, self.folder = options, options.corpus or (Path(settings.corpus) if settings.corpus else None)
        self.plan = planned(options, settings, buckets, self.folder)
        self.outputs = session.with_folder(outputs, settings)
        path = options.baseline or (Path(settings.baseline) if settings.baseline else None)
        if options.update_baseline and path is None:
            raise KvspecError("--update-baseline needs --baseline FILE")
        self.baseline = load_baseline(path) if path and (path.exists() or not options.update_baseline) else []
        self.to_update = path if options.update_baseline else None
        self.outputs.require_writable(*filter(None, [path]))
        replace(
            self.outputs, more=dict.fromkeys(filter(None, [self.to_update, options.coverage]), "")
        ).require_writable()
        if options.cluster:
            with cluster.connected(options.cluster):
                pass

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
                self._search(subject, summary, interrupts.stopped, on_change)
        finally:
            # A search that is cut short must not fail on what is known either.
            if self.to_update:
                entries = known.with_new_entries(entries, summary)
                self.outputs.more[self.to_update] = baseline_text(entries + foreign)
            known.excuse_by_baseline(entries, summary)
            excuse()
            if self.options.shard:
                summary.details["shard"] = shard_of(self.plan, summary).model_dump(mode="json")

    def _search(self, subject: Subject, summary: Summary, stopped: Stopped, on_change: Callable[[str], None]) -> None:
        files = lines_of(subject).files if self.options.coverage else {}
        with ExitStack() as stack:
            crew = None
            if self.options.cluster:
                client = stack.enter_context(cluster.connected(self.options.cluster))
                crew = stack.enter_context(cluster.cluster_crew(client, self._opener(subject, summary)))
            kept = campaign.search(subject, self.plan, summary, stopped, on_change, crew)
        if self.options.coverage:
            coverage = coverage_of(Reached(files, {module: summary.lines.get(module, set()) for module in files}))
            note_coverage(summary, coverage)
            self.outputs.more[self.options.coverage] = coverage_text(coverage)
        # A count must give the same scenarios next time, so it leaves the corpus as it is.
        if self.folder and not self.plan.scenarios:
            try:
                keep_in_corpus(self.folder, kept, MOST_KEPT)
            except OSError as error:
                summary.remarks.append(f"nothing is added to the corpus {self.folder}: {error.strerror}")

    def _opener(self, subject: Subject, summary: Summary) -> cluster.Opener:
        names, compare = (summary.engine, *summary.comparison[:1]), None
        if isinstance(subject, Pair):
            compare = partial(Pair, names=subject.names, ignored=subject.ignored, outcomes_only=subject.outcomes_only)
        anywhere = tuple(with_paths(name, lambda path: str(Path(path).expanduser().absolute())) for name in names)
        return partial(cluster.reopened, anywhere, summary.description, self.plan.wanted, compare)
