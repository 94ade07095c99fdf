"""`kvspec check` and `kvspec replay`."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from random import randrange

from kvspec.cli import session
from kvspec.cli.interrupts import Interrupts
from kvspec.cli.outputs import Outputs
from kvspec.engines.names import parse_engine
from kvspec.engines.store import Progress
from kvspec.files.baselines import baseline_text, load_baseline
from kvspec.files.scenarios import load_corpus, load_scenario
from kvspec.files.settings import load_settings
from kvspec.search import campaign, known
from kvspec.search.backends import Target, open_engine
from kvspec.search.summary import Summary
from kvspec.spec.errors import KvspecError
from kvspec.spec.features import FEATURES, features_of, parse_features

CANNOT_TELL = 125
"""The exit status with which `git bisect run` skips a commit."""


@dataclass(frozen=True)
class History:
    """What a run is to take as known."""

    corpus: Path | None
    baseline: Path | None
    update_baseline: bool
    against: str | None


def plan_search(seconds: float | None, scenarios: int | None, seed: int | None, features: str | None) -> campaign.Plan:
    settings = load_settings(Path.cwd())
    if seconds is None and scenarios is None:
        seconds, scenarios = settings.time, settings.scenarios
    elif seconds is not None and scenarios is not None:
        raise KvspecError("give --time or --scenarios, not both")
    elif seconds is not None:
        session.require_seconds("--time", seconds)
    names = settings.features if features is None else features.split(",")
    return campaign.Plan(
        seed=next(each for each in (seed, settings.seed, randrange(10**6)) if each is not None),
        seconds=seconds or campaign.DEFAULT_SECONDS,
        scenarios=scenarios,
        features=None if names is None else parse_features(names),
    )


def check(engine: str | None, plan: campaign.Plan, history: History, outputs: Outputs) -> int:
    settings = load_settings(Path.cwd())
    if corpus := history.corpus or settings.corpus:
        plan = replace(plan, corpus=load_corpus(Path(corpus)))
    path = history.baseline or (Path(settings.baseline) if settings.baseline else None)
    if history.update_baseline and path is None:
        raise KvspecError("--update-baseline needs --baseline FILE")
    baseline = load_baseline(path) if path and (path.exists() or not history.update_baseline) else []
    outputs = session.with_folder(outputs, settings)
    outputs.require_writable(*filter(None, [path]))
    if path and history.update_baseline:
        replace(outputs, more={path: ""}).require_writable()
    summary = Summary(session.engine_name(engine, settings), plan.seed)
    features = frozenset(FEATURES) if plan.features is None else plan.features

    def search(target: Target, progress: Progress, interrupts: Interrupts) -> None:
        def on_change(doing: str) -> None:
            counts = f"{summary.scenarios:,} scenarios, {summary.steps:,} steps, {len(summary.findings)} found"
            progress(f"{doing}: {counts}", min(1, plan.share_done(summary)))

        # The base starts first, so that one which cannot is an error and not the fault of the change.
        with nullcontext() if history.against is None else open_engine(history.against, features, progress) as base:
            interrupts.patient = True
            entries = known.still_reproducing(target, baseline, summary)
            campaign.search(target, plan, summary, interrupts.stopped, on_change)
            if path and history.update_baseline:
                entries = known.with_new_entries(entries, summary)
                outputs.more[path] = baseline_text(entries)
            known.excuse_by_baseline(entries, summary)
            if base:
                known.excuse_by_base(base, summary)

    session.run(summary, features, search)
    return session.finish(summary, outputs)


def replay(path: Path, engine: str | None, git_bisect: bool, outputs: Outputs) -> int:
    scenario = load_scenario(path)
    outputs.require_writable(path)
    summary = Summary(session.engine_name(engine, load_settings(Path.cwd())))
    parse_engine(summary.engine)
    try:
        session.run(summary, features_of(scenario), lambda target, *_: campaign.replay(target, scenario, summary))
    except KvspecError as error:
        if not git_bisect:
            raise
        summary.conclude({str(error): True})
    status = session.finish(summary, outputs, source=path)
    return CANNOT_TELL if git_bisect and status == session.EXIT_STATUS["inconclusive"] else status
