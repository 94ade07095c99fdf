"""Reads a user's file, or says in one line what is wrong with it, and where."""

import json
import tomllib
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from kvspec.spec.errors import KvspecError

MAX_BYTES = 4 * 2**20

_PLAINER = {"unexpected_keyword_argument": "unknown key", "extra_forbidden": "unknown key", "missing": "missing"}

_KINDS = ("scheduling", "buckets")
"""Pydantic puts the kind of a scenario in a place, though it is no key."""

T = TypeVar("T")
Shape = TypeVar("Shape", bound=BaseModel)


def read_file(path: Path | str | int, parse: Callable[[bytes], T], limit: int = MAX_BYTES, name: str = "") -> T:
    try:
        with open(path, "rb") as file:
            content = file.read(limit + 1)
        if len(content) > limit:
            raise ValueError(f"the file may have at most {limit // 2**20} MiB")
        return parse(content)
    except OSError as error:
        problem = error.strerror
    except ValidationError as error:
        problem = first_problem(error)
    except json.JSONDecodeError as error:
        problem = f"not valid JSON: {error}"
    except tomllib.TOMLDecodeError as error:
        problem = f"not valid TOML: {error}"
    except UnicodeDecodeError:
        problem = "not UTF-8 text"
    except RecursionError:
        problem = "nested too deeply"
    except ValueError as error:
        problem = str(error)
    raise KvspecError(f"{name or path}: {problem}")


def parse_json(content: bytes, shape: type[Shape], newest_format: int) -> Shape:
    data = json.loads(content, object_pairs_hook=_without_repeats)
    require_known_format(data, newest_format)
    return shape.model_validate_json(json.dumps(data))


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key {key!r} is given twice")
    return dict(pairs)


def require_known_format(data: object, newest: int) -> None:
    if isinstance(data, dict) and isinstance(version := data.get("format"), int) and version > newest:
        raise ValueError(f"format {version} needs a newer kvspec; this one reads format {newest}")


def first_problem(error: ValidationError) -> str:
    # A misspelt key also shows as a missing one, and the misspelling is the better hint.
    problem = min(error.errors(), key=lambda each: _PLAINER.get(each["type"]) != "unknown key")
    if wrong := next((each for each in error.errors() if each["loc"] == ("kind",) and "ctx" in each), None):
        return f"this needs a scenario about {wrong['ctx']['expected']}, and the file is about {wrong['input']!r}"
    parts = (part for part in problem["loc"] if part not in _KINDS)
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts).lstrip(".")
    message = _PLAINER.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    if problem["type"] == "union_tag_not_found":
        message = f"the key {problem['ctx']['discriminator']} is missing"
    return f"{place}: {message}" if place else message
