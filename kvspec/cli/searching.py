"""What `check` and `diff` share: a search against a baseline, and the files that it leaves."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from kvspec.cli import session
from kvspec.cli.interrupts import Interrupts
from kvspec.cli.outputs import Outputs
from kvspec.cli.planning import SearchOptions, planned
from kvspec.cli.served import model_named, with_model
from kvspec.confirm.confirming import confirm_faults
from kvspec.confirm.runner import open_runner
from kvspec.engines.install.store import Progress
from kvspec.files.baselines import Baseline, Entry, baseline_text, load_baseline
from kvspec.files.corpus import keep_in_corpus
from kvspec.files.settings import Settings
from kvspec.generate.guide import MOST_KEPT
from kvspec.lint.served import served
from kvspec.registry.kinds import AnyFile, kind_of
from kvspec.search import cluster
from kvspec.search.lines import coverage_text
from kvspec.search.loop import Loop
from kvspec.search.merging import shard_of
from kvspec.search.opening import Engines
from kvspec.search.results import Report
from kvspec.search.searching import SearchReport, search
from kvspec.spec.errors import KvspecError, Unsupported
from kvspec.triage.baselines import owned_by, replay_baseline, updated


def run_search(
    engines: Engines, options: SearchOptions, settings: Settings, outputs: Outputs, confirm: bool = False
) -> int:
    """Reads every file and checks every path first, before an engine takes its time to start."""
    kind, outputs = kind_of(*engines.names), outputs.with_folder(settings)
    corpus = options.corpus or (Path(settings.corpus) if settings.corpus else None)
    path = options.baseline or (Path(settings.baseline) if settings.baseline else None)
    if options.update_baseline and path is None:
        raise KvspecError("--update-baseline needs --baseline FILE")
    plan = planned(options, settings, kind, corpus)
    baseline = load_baseline(path, AnyFile) if path and (path.exists() or not options.update_baseline) else Baseline()
    to_update = path if options.update_baseline else None
    inputs = session.files_read(settings, *engines.names)
    inputs += [corpus / name for name in (*plan.corpus, *plan.kept, *plan.strays)] if corpus else []
    outputs.check([*inputs, None if to_update else path], [to_update, options.coverage])
    if to_update:
        owned_by(engines.about, baseline, to_update)
        engines = replace(engines, base=None)  # A baseline lists every fault of its engine, the base's too.
    if options.cluster:
        with cluster.connected(options.cluster):
            pass
    files: dict[Path, str] = {}

    def job(progress: Progress, interrupts: Interrupts) -> Report:
        def show(loop: Loop, doing: str) -> None:
            counts = f"{loop.stats.scenarios:,} scenarios, {sum(not each.excuse for each in loop.found)} found"
            progress(f"{doing}: {counts}", min(1, plan.share_done(loop.stats)))

        features = kind.wanted(plan.features)
        with ExitStack() as stack:
            model = derived = None
            if options.model is not None:
                model = model_named(options.model, engines.engine, Path(stack.enter_context(TemporaryDirectory())))
            triage = stack.enter_context(engines.opened(kind, features, progress))
            if model:
                progress(f"building {model.name}", None)
                try:
                    derived = served(triage.subject, model)
                except Unsupported as lack:
                    return Report(triage.about, doubts=(str(lack),))
            entries = replay_baseline(triage.subject, baseline.entries)
            if to_update:
                owned_by(engines.about, baseline, to_update, entries)
            triage = replace(triage, baseline=entries.live)
            pool = None
            if options.cluster:
                there = replace(engines, baseline=entries.live).from_anywhere()
                client = stack.enter_context(cluster.connected(options.cluster))
                opener = partial(there.opened, kind, features)
                pool = stack.enter_context(cluster.cluster_pool(client, opener, triage.about.description))
            interrupts.patient = True
            on_model = replace(plan, model=derived.config if derived else None)
            report = search(triage, on_model, kind, lambda loop: interrupts.stopped(), show, pool)
        if model and derived:
            report = with_model(report, plan, model.name, derived)
        report = replace(report, stale=entries.stale, not_checked=(*entries.not_checked, *report.not_checked))
        if to_update:
            files[to_update] = baseline_text(
                updated(owned_by(engines.about, baseline, to_update), entries, report.findings)
            )
            report = replace(
                report, found=tuple(replace(each, excuse=each.excuse or Entry.of(each).excuse) for each in report.found)
            )
        if confirm:
            with open_runner(engines.engine, progress) as runner:
                report = confirm_faults(report, runner, interrupts.stopped)
        if options.coverage:
            files[options.coverage] = coverage_text(report.coverage)
        # A count must give the same scenarios next time, so it leaves the corpus as it is.
        if corpus and not plan.scenarios:
            report = _add_to_corpus(corpus, report)
        return replace(report, shard=shard_of(plan, report)) if options.shard else report

    return outputs.deliver(session.run(engines.about, job), files)


def _add_to_corpus(folder: Path, report: SearchReport) -> SearchReport:
    remarks = [] if folder.exists() else [f"the corpus {folder} is new, so nothing was replayed"]
    try:
        keep_in_corpus(folder, report.kept, MOST_KEPT)
    except KvspecError as error:
        remarks.append(f"nothing is added to the corpus: {error}")
    return replace(report, remarks=(*report.remarks, *remarks))
