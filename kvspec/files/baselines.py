"""The findings that a project already knows of: sorted JSON, laid out so that a change is easy to review."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from kvspec.files.scenarios import ScenarioFile, StoredScenario, scenario_text
from kvspec.files.validation import parse_json, read_file
from kvspec.spec.finding import AnyFinding, AnyScenario, Cause, Line

FORMAT = 3
"""Formats 1 and 2 lack `engine`, `compared` and `fault`, and read as they stand."""

Shape = TypeVar("Shape", bound=StoredScenario)


@dataclass(frozen=True)
class Entry:
    key: str
    features: frozenset[str]
    situations: frozenset[str]
    scenario: AnyScenario
    """Replayed to see whether the entry still applies."""
    reason: str = ""
    fault: str = ""
    lines: tuple[Line, ...] = ()
    """These move with each commit, so they come from the replay and are not stored."""

    @staticmethod
    def of(finding: AnyFinding, reason: str = "") -> "Entry":
        features, situations = finding.features, finding.needs - finding.features
        return Entry(finding.key, features, situations, finding.scenario, reason, finding.fault, finding.lines)

    @property
    def needs(self) -> frozenset[str]:
        return self.features | self.situations

    @property
    def excuse(self) -> str:
        return f"in the baseline ({self.reason})" if self.reason else "in the baseline"

    def covers(self, finding: AnyFinding) -> bool:
        return Cause(self.fault, self.lines, self.key, self.needs).is_same(finding.cause)

    def summary(self) -> dict[str, Any]:
        needs = {"features": sorted(self.features), "situations": sorted(self.situations)}
        return {"key": self.key, **({"fault": self.fault} if self.fault else {}), **needs, "reason": self.reason}


@dataclass(frozen=True)
class Baseline:
    entries: tuple[Entry, ...] = ()
    engine: str = ""
    """The one that `check` wrote it for."""
    compared: str = ""
    """The two that `diff` wrote it for."""


class _Entry(BaseModel, Generic[Shape]):
    model_config = ConfigDict(extra="forbid", strict=True)

    key: str
    fault: str = ""
    features: frozenset[str]
    situations: frozenset[str]
    reason: str = ""
    scenario: Shape


class _File(BaseModel, Generic[Shape]):
    model_config = ConfigDict(extra="forbid", strict=True)

    format: Literal[1, 2, 3]
    engine: str = ""
    compared: str = ""
    entries: list[_Entry[Shape]]


def load_baseline(path: Path, shape: type[StoredScenario] = ScenarioFile) -> Baseline:
    def parse(content: bytes) -> Baseline:
        file: _File[StoredScenario] = parse_json(content, _File[shape], FORMAT)  # type: ignore[valid-type]
        entries = (
            Entry(each.key, each.features, each.situations, each.scenario.scenario(), each.reason, each.fault)
            for each in file.entries
        )
        return Baseline(tuple(entries), file.engine, file.compared)

    return read_file(path, parse)


def baseline_text(baseline: Baseline) -> str:
    entries = sorted(baseline.entries, key=lambda entry: (entry.key, sorted(entry.features), sorted(entry.situations)))
    head = {"format": FORMAT, "engine": baseline.engine, "compared": baseline.compared}
    body = ",\n".join(
        f"    {{\n{_lines(entry.summary() | {'scenario': json.loads(scenario_text(entry.scenario))}, 6)}\n    }}"
        for entry in entries
    )
    fields = _lines({name: value for name, value in head.items() if value}, 2)
    return f'{{\n{fields},\n  "entries": [\n{body}\n  ]\n}}\n'


def _lines(fields: dict[str, Any], indent: int) -> str:
    return ",\n".join(
        f'{"":{indent}}"{name}": {json.dumps(value, ensure_ascii=False)}' for name, value in fields.items()
    )
