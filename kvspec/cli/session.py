"""What the judging commands share: opening the engine, being interrupted, and delivering the results."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from kvspec.cli.interrupts import Interrupts
from kvspec.cli.live import live_progress
from kvspec.cli.outputs import Outputs, show
from kvspec.engines.install.store import Progress
from kvspec.files.settings import Settings
from kvspec.report.saved import DEFAULT_FOLDER, Saved, save
from kvspec.search.summary import Summary
from kvspec.spec.errors import KvspecError
from kvspec.spec.features import Features
from kvspec.subjects.backends import Target, open_engine
from kvspec.subjects.subjects import AnyTarget, open_target

Opened = TypeVar("Opened", bound=AnyTarget)

EXIT_STATUS = {"holds": 0, "refused": 0, "violated": 1, "inconclusive": 3, "unsupported": 3}


def engine_name(given: str | None, settings: Settings) -> str:
    # An empty name, as from an unset variable, must be an error and not a pass for the reference.
    return settings.declared(next(name for name in (given, settings.engine, "reference") if name is not None))


def require_seconds(option: str, seconds: float) -> None:
    if not 0 < seconds < math.inf:
        raise KvspecError(f"{option} must be a positive number of seconds, not {seconds:g}")


def with_folder(outputs: Outputs, settings: Settings) -> Outputs:
    return replace(outputs, folder=outputs.folder or Path(settings.out or DEFAULT_FOLDER))


def run(summary: Summary, features: Features, job: Callable[[Target, Progress, Interrupts], None]) -> None:
    _run(summary, lambda progress: open_engine(summary.engine, features, progress), job)


def run_either_kind(
    summary: Summary, features: Features, job: Callable[[AnyTarget, Progress, Interrupts], None]
) -> None:
    _run(summary, lambda progress: open_target(summary.engine, summary.about_buckets, features, progress), job)


def _run(
    summary: Summary,
    opened: Callable[[Progress], AbstractContextManager[Opened]],
    job: Callable[[Opened, Progress, Interrupts], None],
) -> None:
    interrupts = Interrupts()
    try:
        with (
            interrupts.handled(),
            live_progress() as progress,
            opened(progress) as target,
        ):
            summary.description = target.description
            job(target, progress, interrupts)
    except KeyboardInterrupt:
        summary.conclude({"interrupted": True})
    except KvspecError as error:
        if not summary.findings and not summary.known:
            raise
        summary.conclude({f"stopped early: {error}": True})


def finish(summary: Summary, outputs: Outputs, source: Path | None = None) -> int:
    """With no folder to save to, the findings' scenario is the file `source`."""
    summary.findings.sort(key=lambda finding: (finding.key, len(finding.needs)))
    try:
        findings = [
            Saved(finding, source, summary.engine, summary.comparison)
            if source and not outputs.folder
            else save(finding, summary.engine, outputs.folder or DEFAULT_FOLDER, summary.comparison)
            for finding in summary.findings
        ]
        outputs.write(summary, findings)
    except OSError as error:
        raise KvspecError(f"cannot write the results: {error}") from error
    show(summary, findings)
    return EXIT_STATUS[summary.verdict]
