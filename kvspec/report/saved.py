"""Saves each finding's scenario and page, so that a report can name them."""

import re
import shlex
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

from kvspec.buckets.spec.finding import BucketFinding
from kvspec.files.scenarios import scenario_text
from kvspec.report.viewer.page import finding_page
from kvspec.spec.kinds import AnyFinding

DEFAULT_FOLDER = Path("kvspec-findings")


@dataclass(frozen=True)
class Saved:
    finding: AnyFinding
    path: Path
    engine: str
    comparison: tuple[str, ...] = ()
    witness: Path | None = None
    page: Path | None = None

    @property
    def command(self) -> str:
        if self.comparison:
            return shlex.join(["kvspec", "diff", self.engine, *self.comparison, "--replay", str(self.path)])
        return shlex.join(["kvspec", "replay", str(self.path), self.engine])


def save(finding: AnyFinding, engine: str, folder: Path, comparison: tuple[str, ...] = ()) -> Saved:
    """The name ends in a digest of the content, so that no run overwrites another's scenario."""
    content = scenario_text(finding.scenario).encode()
    label = re.sub(r"[^A-Za-z0-9]+", "-", finding.key)[:100]
    path = folder / f"{label}-{sha256(content).hexdigest()[:8]}.json"
    folder.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    saved = Saved(finding, path, engine, comparison, page=path.with_suffix(".html"))
    page = finding_page(finding, engine, saved.command)
    path.with_suffix(".html").write_bytes(page.encode(errors="backslashreplace"))
    if not isinstance(finding, BucketFinding) or not finding.witness:
        return saved
    # Another suffix keeps it out of a corpus, where an engine with buckets could not run it.
    witness = path.with_suffix(".witness")
    witness.write_bytes(scenario_text(finding.witness).encode())
    return replace(saved, witness=witness)
