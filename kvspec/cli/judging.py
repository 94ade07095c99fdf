"""`kvspec check` and `kvspec replay`."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from random import randrange

from kvspec.cli.interrupts import Interrupts
from kvspec.cli.live import live_progress
from kvspec.cli.outputs import Outputs, show
from kvspec.engines.store import Progress
from kvspec.files.scenarios import load_scenario
from kvspec.files.settings import load_settings
from kvspec.report.saved import DEFAULT_FOLDER, Saved, save
from kvspec.search import campaign
from kvspec.search.backends import Target, open_engine
from kvspec.search.summary import Summary
from kvspec.spec.errors import KvspecError
from kvspec.spec.features import FEATURES, Features, features_of, parse_features

EXIT_STATUS = {"holds": 0, "refused": 0, "violated": 1, "inconclusive": 3, "unsupported": 3}


def check(
    engine: str | None,
    seconds: float | None,
    scenarios: int | None,
    seed: int | None,
    features: str | None,
    outputs: Outputs,
) -> int:
    settings = load_settings(Path.cwd())
    if seconds is None and scenarios is None:
        seconds, scenarios = settings.time, settings.scenarios
    elif seconds is not None and scenarios is not None:
        raise KvspecError("give --time or --scenarios, not both")
    elif seconds is not None and not 0 < seconds < math.inf:
        raise KvspecError(f"--time must be a positive number of seconds, not {seconds:g}")
    names = settings.features if features is None else features.split(",")
    plan = campaign.Plan(
        seed=next(each for each in (seed, settings.seed, randrange(10**6)) if each is not None),
        seconds=seconds or campaign.DEFAULT_SECONDS,
        scenarios=scenarios,
        features=None if names is None else parse_features(names),
    )
    folder = outputs.folder or Path(settings.out or DEFAULT_FOLDER)
    replace(outputs, folder=folder).require_writable()
    summary = Summary(_engine(engine, settings.engine), plan.seed)

    def search(target: Target, progress: Progress, interrupts: Interrupts) -> None:
        def on_change(doing: str) -> None:
            counts = (
                f"{summary.scenarios:,} scenarios, {summary.steps:,} steps, {len(summary.findings)} found"
            )
            progress(f"{doing}: {counts}", min(1, plan.share_done(summary)))

        interrupts.patient = True
        campaign.search(target, plan, summary, interrupts.stopped, on_change)

    _run(summary, frozenset(FEATURES) if plan.features is None else plan.features, search)
    return _finish(
        summary, outputs, lambda: [save(each, summary.engine, folder) for each in summary.findings]
    )


def replay(path: Path, engine: str | None, outputs: Outputs) -> int:
    scenario = load_scenario(path)
    outputs.require_writable(path)
    summary = Summary(_engine(engine, load_settings(Path.cwd()).engine))
    _run(summary, features_of(scenario), lambda target, *_: campaign.replay(target, scenario, summary))

    def saved() -> list[Saved]:
        if outputs.folder:
            return [save(each, summary.engine, outputs.folder) for each in summary.findings]
        return [Saved(each, path, summary.engine) for each in summary.findings]

    return _finish(summary, outputs, saved)


def _engine(given: str | None, configured: str | None) -> str:
    # An empty name, as from an unset variable, must be an error and not a pass for the reference.
    return next(name for name in (given, configured, "reference") if name is not None)


def _run(summary: Summary, features: Features, job: Callable[[Target, Progress, Interrupts], None]) -> None:
    interrupts = Interrupts()
    try:
        with (
            interrupts.handled(),
            live_progress() as progress,
            open_engine(summary.engine, features, progress) as target,
        ):
            summary.description = target.description
            job(target, progress, interrupts)
    except KeyboardInterrupt:
        summary.verdict, summary.reason = "violated" if summary.findings else "inconclusive", "interrupted"
    except KvspecError as error:
        if not summary.findings:
            raise
        summary.verdict, summary.reason = "violated", f"stopped early: {error}"


def _finish(summary: Summary, outputs: Outputs, save_findings: Callable[[], list[Saved]]) -> int:
    summary.findings.sort(key=lambda finding: (finding.key, len(finding.needs)))
    try:
        findings = save_findings()
        outputs.write(summary, findings)
    except OSError as error:
        raise KvspecError(f"cannot write the results: {error}") from error
    show(summary, findings)
    return EXIT_STATUS[summary.verdict]
