"""Live progress on standard error: a bar on a terminal, and occasional lines in a log."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from kvspec.engines.install import store

SECONDS_BETWEEN_LINES = 15


@contextmanager
def live_progress() -> Iterator[store.Progress]:
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _Lines()
        return
    text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
    with Progress(BarColumn(24), TimeElapsedColumn(), text, console=console, transient=True, expand=True) as bar:
        # A rich task cannot go back to having no total, so one of two is shown.
        measured, unmeasured = bar.add_task("", total=1.001, visible=False), bar.add_task("", total=None)

        def show(doing: str, done: float | None) -> None:
            bar.update(measured, description=doing, completed=done, visible=done is not None)
            bar.update(unmeasured, description=doing, visible=done is None)

        yield show


class _Lines:
    def __init__(self) -> None:
        self.stages: set[str] = set()
        self.last_line = monotonic()

    def __call__(self, doing: str, done: float | None) -> None:
        stage = doing.partition(":")[0]
        if stage not in self.stages or monotonic() - self.last_line >= SECONDS_BETWEEN_LINES:
            self.stages.add(stage)
            self.last_line = monotonic()
            print(f"{doing}\n", end="", file=sys.stderr, flush=True)  # In one write, since engines start side by side.
