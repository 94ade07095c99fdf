"""Scenario files: JSON with a format version, one knob or event to a line."""

import json
from collections import Counter
from dataclasses import asdict, fields
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from kvspec.files.validation import read_file, require_known_format
from kvspec.spec.config import Config
from kvspec.spec.scenario import Event, Scenario

FORMAT = 1


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    format: Literal[1]
    kind: Literal["scheduling"]
    config: Config
    events: tuple[Annotated[Event, Field(discriminator="event")], ...]


def load_scenario(path: Path | str) -> Scenario:
    return read_file(path, _parse)


def scenario_text(scenario: Scenario) -> str:
    """Every knob is spelled out, because an engine's defaults change between releases."""
    knobs = ",\n".join(f"    {_json(knob)}: {_json(value)}" for knob, value in asdict(scenario.config).items())
    events = ",\n".join(f"    {_json(event_fields(event))}" for event in scenario.events)
    head = f'  "format": {FORMAT},\n  "kind": "scheduling"'
    return f'{{\n{head},\n  "config": {{\n{knobs}\n  }},\n  "events": [\n{events}\n  ]\n}}\n'


def event_fields(event: Event) -> dict[str, Any]:
    """The kind of event, then whatever differs from the format's defaults."""
    values = {
        each.name: getattr(event, each.name) for each in fields(event) if getattr(event, each.name) != each.default
    }
    return {"event": event.event} | values


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _parse(content: bytes) -> Scenario:
    data = json.loads(content, object_pairs_hook=_without_repeats)
    require_known_format(data, FORMAT)
    file = _File.model_validate_json(json.dumps(data))
    return Scenario(file.config, file.events)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key {key!r} is given twice")
    return dict(pairs)
