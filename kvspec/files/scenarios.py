"""Scenario files: JSON with a format version, one knob or event to a line."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, fields, is_dataclass
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, RootModel

from kvspec.buckets.spec.config import BucketConfig
from kvspec.buckets.spec.scenario import BucketScenario, Probe
from kvspec.files.validation import parse_json, read_file
from kvspec.spec.config import Config
from kvspec.spec.errors import KvspecError
from kvspec.spec.kinds import AnyScenario
from kvspec.spec.scenario import Event, Scenario

FORMAT = 2
"""Format 1 lacks some knobs, fields and events. They are off by default, so it reads as it stands."""
KEPT = "kept"
"""The folder in a corpus that searches add to."""


class ScenarioFile(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    format: Literal[1, 2]
    kind: Literal["scheduling"]
    config: Config
    events: tuple[Annotated[Event, Field(discriminator="event")], ...]

    def scenario(self) -> Scenario:
        return Scenario(self.config, self.events)


class BucketFile(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    format: Literal[2]
    kind: Literal["buckets"]
    config: BucketConfig
    probes: tuple[Probe, ...] = ()

    def scenario(self) -> BucketScenario:
        return BucketScenario(self.config, self.probes)


class AnyFile(RootModel[Annotated[ScenarioFile | BucketFile, Field(discriminator="kind")]]):
    pass


def load_any_scenario(path: Path | str) -> AnyScenario:
    return read_file(path, lambda content: parse_json(content, AnyFile, FORMAT).root.scenario())


def load_scenario(path: Path | str) -> Scenario:
    if isinstance(scenario := load_any_scenario(path), BucketScenario):
        raise KvspecError(f"{path}: this needs a scenario about scheduling, and the file is about buckets")
    return scenario


def load_corpus(folder: Path) -> dict[str, AnyScenario]:
    """Every `.json` file under a folder, by its path there."""
    if not folder.is_dir():
        raise KvspecError(f"{folder}: no such folder")
    return {str(path.relative_to(folder)): load_any_scenario(path) for path in sorted(folder.rglob("*.json"))}


def keep_in_corpus(folder: Path, scenarios: Iterable[Scenario], most: int) -> None:
    """Adds files until there are `most`, and never removes one. Each appears whole, for runs that share the folder."""
    (kept := folder / KEPT).mkdir(parents=True, exist_ok=True)
    contents = (scenario_text(scenario).encode() for scenario in scenarios)
    files = {kept / f"{sha256(content).hexdigest()[:12]}.json": content for content in contents}
    for path in [path for path in files if not path.exists()][: max(0, most - len([*kept.glob("*.json")]))]:
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(files[path])
        draft.replace(path)


def scenario_text(scenario: AnyScenario) -> str:
    """Every knob is spelled out, because an engine's defaults change between releases."""
    knobs = ",\n".join(f"    {_json(knob)}: {_json(value)}" for knob, value in asdict(scenario.config).items())
    if isinstance(scenario, BucketScenario):
        kind, name, items = "buckets", "probes", list(map(asdict, scenario.probes))
    else:
        kind, name, items = "scheduling", "events", list(map(event_fields, scenario.events))
    lines = ",\n".join(f"    {_json(item)}" for item in items)
    head = f'  "format": {FORMAT},\n  "kind": "{kind}"'
    return f'{{\n{head},\n  "config": {{\n{knobs}\n  }},\n  "{name}": [\n{lines}\n  ]\n}}\n'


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
