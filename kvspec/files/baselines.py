"""Baseline files: sorted JSON with a format version, laid out so that a change is easy to review."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from kvspec.files.baseline import Entry
from kvspec.files.scenarios import AnyFile, scenario_text
from kvspec.files.validation import parse_json, read_file

FORMAT = 2
"""It differs from format 1 only in the format of its scenarios."""


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    key: str
    features: frozenset[str]
    situations: frozenset[str]
    reason: str = ""
    scenario: AnyFile


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    format: Literal[1, 2]
    entries: list[_Entry]


def load_baseline(path: Path) -> list[Entry]:
    def parse(content: bytes) -> list[Entry]:
        entries = parse_json(content, _File, FORMAT).entries
        return [
            Entry(each.key, each.features, each.situations, each.scenario.root.scenario(), each.reason)
            for each in entries
        ]

    return read_file(path, parse)


def baseline_text(entries: Iterable[Entry]) -> str:
    ordered = sorted(entries, key=lambda entry: (entry.key, sorted(entry.features), sorted(entry.situations)))
    body = ",\n".join(map(_entry_text, ordered))
    return f'{{\n  "format": {FORMAT},\n  "entries": [\n{body}\n  ]\n}}\n'


def _entry_text(entry: Entry) -> str:
    fields = {
        "key": entry.key,
        "features": sorted(entry.features),
        "situations": sorted(entry.situations),
        "reason": entry.reason,
        "scenario": json.loads(scenario_text(entry.scenario)),
    }
    lines = ",\n".join(f'      "{name}": {json.dumps(value, ensure_ascii=False)}' for name, value in fields.items())
    return f"    {{\n{lines}\n    }}"
