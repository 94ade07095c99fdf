"""Scenario files: JSON with a format version, one knob or event to a line."""

import json
from collections import Counter
from dataclasses import asdict, fields
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from kvspec.files.validation import first_problem
from kvspec.spec.config import Config
from kvspec.spec.errors import KvspecError
from kvspec.spec.scenario import Event, Scenario

FORMAT = 1
MAX_BYTES = 4 * 2**20


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    format: Literal[1]
    kind: Literal["scheduling"]
    config: Config
    events: tuple[Annotated[Event, Field(discriminator="event")], ...]


def load_scenario(path: Path | str) -> Scenario:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        return _parse(content)
    except OSError as error:
        problem = error.strerror
    except ValidationError as error:
        problem = first_problem(error)
    except json.JSONDecodeError as error:
        problem = f"not valid JSON: {error}"
    except UnicodeDecodeError:
        problem = "not UTF-8 text"
    except RecursionError:
        problem = "nested too deeply"
    except ValueError as error:
        problem = str(error)
    raise KvspecError(f"{path}: {problem}")


def scenario_text(scenario: Scenario) -> str:
    """Every knob is spelled out, because an engine's defaults change between releases."""
    knobs = ",\n".join(
        f"    {_json(knob)}: {_json(value)}" for knob, value in asdict(scenario.config).items()
    )
    events = ",\n".join(f"    {_json(event_fields(event))}" for event in scenario.events)
    head = f'  "format": {FORMAT},\n  "kind": "scheduling"'
    return f'{{\n{head},\n  "config": {{\n{knobs}\n  }},\n  "events": [\n{events}\n  ]\n}}\n'


def event_fields(event: Event) -> dict[str, Any]:
    """The kind of event, then whatever differs from the format's defaults."""
    values = {
        each.name: getattr(event, each.name)
        for each in fields(event)
        if getattr(event, each.name) != each.default
    }
    return {"event": event.event} | values


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _parse(content: bytes) -> Scenario:
    if len(content) > MAX_BYTES:
        raise ValueError(f"a scenario file may have at most {MAX_BYTES // 2**20} MiB")
    data = json.loads(content, object_pairs_hook=_without_repeats)
    if isinstance(data, dict) and isinstance(version := data.get("format"), int) and version > FORMAT:
        raise ValueError(f"format {version} needs a newer kvspec; this one reads format {FORMAT}")
    file = _File.model_validate_json(json.dumps(data))
    return Scenario(file.config, file.events)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key {key!r} is given twice")
    return dict(pairs)
