"""Saves each finding's scenario and page, so that a report can name them."""

import re
import shlex
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import count
from pathlib import Path

from kvspec.files.scenarios import scenario_text
from kvspec.files.writing import write_atomically
from kvspec.report.viewer.page import finding_page
from kvspec.search.results import Report
from kvspec.spec.finding import AnyFinding, Grade, OtherFinding
from kvspec.subjects.verdict import About
from kvspec.triage.faults import Row

DEFAULT_FOLDER = Path("kvspec-findings")
UNSAVED = Path("SCENARIO")
"""Stands in a replay command for a file that could not be written."""


@dataclass(frozen=True)
class Saved:
    finding: AnyFinding
    path: Path
    about: About
    witness: Path | None = None
    page: Path | None = None

    @property
    def grade(self) -> Grade:
        if self.finding.is_confirmed:
            return "confirmed"
        engines = (self.about.engine, *self.about.comparison[:1])
        return "derived" if all(name.startswith("reference") for name in engines) else "replayed"

    @property
    def command(self) -> str:
        engine, comparison, path = self.about.engine, self.about.comparison, str(self.path)
        verb = "confirm" if self.finding.is_confirmed else "replay"
        words = ["diff", engine, *comparison, "--replay", path] if comparison else [verb, path, engine]
        return shlex.join(["kvspec", *words])


def by_row(report: Report, findings: list[Saved]) -> list[tuple[Row, list[Saved]]]:
    saved = {id(each.finding): each for each in findings}
    return [(row, [saved[id(finding)] for finding in row.findings]) for row in report.rows]


def save(finding: AnyFinding, about: About, folder: Path) -> Saved:
    """The name ends in a digest of the content, so that no run overwrites another's scenario."""
    content = scenario_text(finding.scenario).encode()
    stem = f"{re.sub(r'[^A-Za-z0-9]+', '-', finding.key)[:100]}-{sha256(content).hexdigest()[:8]}"
    # A file of that name with other content is one that the user has edited.
    paths = (folder / f"{stem}{f'-{number}' if number else ''}.json" for number in count())
    path = next(path for path in paths if not path.is_file() or path.read_bytes() == content)
    write_atomically(path, content)
    saved = Saved(finding, path, about, page=path.with_suffix(".html"))
    write_atomically(path.with_suffix(".html"), finding_page(finding, about.engine, saved.command))
    if not isinstance(finding, OtherFinding) or not finding.witness:
        return saved
    # Another suffix keeps it out of a corpus, where the finding's engine could not run it.
    write_atomically(witness := path.with_suffix(".witness"), scenario_text(finding.witness))
    return replace(saved, witness=witness)
