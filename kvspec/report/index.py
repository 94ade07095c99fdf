"""The page that lists a run's faults in order, each with a link to its trace."""

from pathlib import Path
from urllib.parse import quote

from kvspec.files.writing import write_atomically
from kvspec.report.faults import cause_sections, heading
from kvspec.report.saved import Saved, by_row
from kvspec.report.templates import template
from kvspec.report.text import grade_text, notes, verdict_line
from kvspec.report.words import printable, title
from kvspec.search.results import Report

_OURS = b'<meta name="generator" content="kvspec">'


def write_index(report: Report, findings: list[Saved], folder: Path) -> Path | None:
    """A run with no finding makes no folder, but it leaves no earlier list standing. Nobody else's page is replaced."""
    path = folder / "index.html"
    if not folder.is_dir() or (path.exists() and _OURS not in path.read_bytes()):
        return None
    rows = [
        {
            "heading": heading(row),
            "is_new": row.is_new,
            "message": printable(row.witness.violation.message),
            "sections": {name: lines for name, lines in cause_sections(row.witness).items() if name != "fault"}
            | {"grade": [printable(grade_text(saved[0]))]},
            "pages": [(title(each.finding), quote(each.page.name)) for each in saved if each.page],
            "command": printable(saved[0].command),
        }
        for row, saved in by_row(report, findings)
    ]
    page = template("index.html").render(
        engine=printable(report.about.title), verdict=verdict_line(report), rows=rows, notes=notes(report)
    )
    write_atomically(path, page)
    return path
