"""Where a run's results go."""

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from rich.console import Console

from kvspec.report.job_summary import MAX_BYTES, fitted, run_parts
from kvspec.report.json_report import json_report
from kvspec.report.junit import junit_report
from kvspec.report.saved import Saved
from kvspec.report.statements import statement_text
from kvspec.report.text import finding_text, notes, verdict_line
from kvspec.search.summary import Summary
from kvspec.spec.errors import KvspecError

_COLOURS = {"holds": "green", "proved": "green", "violated": "red", "refuted": "red"}


@dataclass(frozen=True)
class Outputs:
    json: Path | None = None
    junit: Path | None = None
    folder: Path | None = None
    summary: Path | None = None
    """Markdown is added to this file, which the commands of one CI job share."""
    more: dict[Path, str] = field(default_factory=dict)
    """Further files, with their text."""

    def require_writable(self, *inputs: Path) -> None:
        """Checked first, so that a long search is not lost to a mistyped path."""
        files = [file for file in (self.json, self.junit, self.summary, *self.more) if file]
        if len({file.resolve() for file in (*files, *inputs)}) < len(files) + len(inputs):
            raise KvspecError("each report needs a file of its own")
        for path in filter(None, (*files, self.folder)):
            existing = next(each for each in (path, *path.absolute().parents) if os.path.exists(each))
            needs_folder = existing != path or path not in files
            if existing.is_dir() != needs_folder:
                raise KvspecError(f"cannot write {path}: {existing} is {'not ' if needs_folder else ''}a folder")
            if not os.access(existing, os.W_OK):
                raise KvspecError(f"cannot write {path}: permission denied")

    def write(self, summary: Summary, findings: list[Saved]) -> None:
        formats = ((self.json, json_report), (self.junit, junit_report))
        reports = {path: report(summary, findings) for path, report in formats if path}
        write_files(reports | self.more)
        self.append_to_summary(run_parts(summary, findings))

    def append_to_summary(self, parts: Iterable[str]) -> None:
        if not self.summary:
            return
        self.summary.parent.mkdir(parents=True, exist_ok=True)
        with self.summary.open("ab") as file:
            text = fitted(parts, MAX_BYTES - os.fstat(file.fileno()).st_size)
            file.write(text.encode())
        if not text:
            print(f"kvspec: {self.summary} is too full to take a summary", file=sys.stderr)


def write_files(texts: dict[Path, str]) -> None:
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(errors="backslashreplace"))


def plain_console() -> Console:
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def show_part(console: Console, text: str, verdict: str) -> None:
    heading, _, body = text.partition("\n")
    console.print(heading, style=f"bold {_COLOURS.get(verdict, 'yellow')}")
    console.print(body, end="\n\n")


def show(summary: Summary, findings: list[Saved]) -> None:
    console = plain_console()
    for statement in summary.statements:
        show_part(console, statement_text(statement), statement.verdict)
    for saved in findings:
        show_part(console, finding_text(saved), "violated")
    if summary.situations:
        console.print(
            "reached:", ", ".join(f"{name} {n:,}" for name, n in sorted(summary.situations.items())), style="dim"
        )
    for note in notes(summary):
        console.print(note, style="dim")
    console.print(verdict_line(summary), style=f"bold {_COLOURS.get(summary.verdict, 'yellow')}")
