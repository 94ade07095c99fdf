"""Scenario files: JSON with a format version, one knob or event to a line."""

import json
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from kvspec.files.validation import parse_json, read_file
from kvspec.spec.config import Config
from kvspec.spec.finding import AnyScenario
from kvspec.spec.scenario import Event, Scenario

FORMAT = 2
"""Format 1 lacks some knobs, fields and events. They are off by default, so it reads as it stands."""


class StoredScenario(BaseModel):
    def scenario(self) -> AnyScenario:
        raise NotImplementedError


class ScenarioFile(StoredScenario):
    model_config = ConfigDict(extra="forbid", strict=True)

    format: Literal[1, 2]
    kind: Literal["scheduling"]
    config: Config
    events: tuple[Annotated[Event, Field(discriminator="event")], ...]

    def scenario(self) -> Scenario:
        return Scenario(self.config, self.events)


def load_any_scenario(path: Path | str, shape: type[StoredScenario]) -> AnyScenario:
    return read_file(path, lambda content: parse_json(content, shape, FORMAT).scenario())


def load_scenario(path: Path | str) -> Scenario:
    return read_file(path, lambda content: parse_json(content, ScenarioFile, FORMAT).scenario())


def scenario_text(scenario: AnyScenario) -> str:
    """Every knob is spelled out, because an engine's defaults change between releases."""
    if isinstance(scenario, Scenario):
        kind, config, lists = "scheduling", asdict(scenario.config), {"events": [*map(event_fields, scenario.events)]}
    else:
        kind, config, lists = scenario.as_stored()
    knobs = ",\n".join(f"    {_json(knob)}: {_json(value)}" for knob, value in config.items())
    parts = [f'  "format": {FORMAT}', f'  "kind": "{kind}"', f'  "config": {{\n{knobs}\n  }}']
    for name, items in lists.items():
        lines = ",\n".join(f"    {_json(item)}" for item in items)
        parts.append(f'  "{name}": [\n{lines}\n  ]')
    return "{\n" + ",\n".join(parts) + "\n}\n"


def event_fields(event: Event) -> dict[str, Any]:
    """The kind of event, then whatever differs from the format's defaults."""
    return {"event": event.event} | _changed_fields(event)


def _changed_fields(record: Any) -> dict[str, Any]:
    values = ((each, getattr(record, each.name)) for each in fields(record))
    return {each.name: _plain(value) for each, value in values if value != each.default}


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return _changed_fields(value)
    return tuple(map(_plain, value)) if isinstance(value, tuple) else value


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
