"""What the judging commands share: naming the engine, showing progress, and being interrupted."""

import math
from collections.abc import Callable
from pathlib import Path

from kvspec.cli.interrupts import Interrupts
from kvspec.cli.live import live_progress
from kvspec.engines.install.store import Progress
from kvspec.engines.names import parse_engine
from kvspec.files.settings import Settings
from kvspec.search.results import Report
from kvspec.spec.errors import KvspecError
from kvspec.subjects.verdict import About


def engine_name(given: str | None, settings: Settings) -> str:
    """There is no default, since a forgotten engine must not be a pass for the reference."""
    if (name := settings.engine if given is None else given) is None:
        raise KvspecError(
            "name an engine, as in vllm@0.16.0 or reference, or set `engine` under [tool.kvspec] in pyproject.toml"
        )
    return settings.declared(name)


def files_read(settings: Settings, *engines: str) -> list[Path | None]:
    """The project's settings, and the files that the engines' names point to."""
    return [settings.file, *(path for name in map(parse_engine, engines) for path in (name.adapter, name.settings))]


def require_seconds(option: str, seconds: float) -> None:
    if not 0 < seconds < math.inf:
        raise KvspecError(f"{option} must be a positive number of seconds, not {seconds:g}")


def run(about: About, job: Callable[[Progress, Interrupts], Report]) -> Report:
    """An interrupted job still gets a report, so that no earlier one is left to stand for it."""
    interrupts = Interrupts()
    try:
        with interrupts.handled(), live_progress() as progress:
            return job(progress, interrupts)
    except KeyboardInterrupt:
        return Report(about, doubts=("interrupted",))
