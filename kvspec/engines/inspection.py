"""How adapters touch an engine's objects, so that a name which has gone is an error and never a default."""

import inspect
from collections.abc import Container, Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def is_a(thing: object, *names: str) -> bool:
    """By the names of its classes, since a plugin may put a class of its own in the place of the engine's."""
    return any(cls.__name__ in names for cls in type(thing).__mro__)


def overwrite(owner: object, name: str, value: object) -> None:
    """A plain assignment would succeed after a rename, and the engine would never see the value."""
    getattr(owner, name)
    setattr(owner, name, value)


def construct(cls: Any, **fields: object) -> Any:
    """Passes all these fields, and None for whatever else this release requires."""
    return cls(**_required(cls) | fields)


@cache
def _required(cls: Any) -> dict[str, object]:
    return {name: None for name, each in inspect.signature(cls).parameters.items() if each.default is each.empty}


def package_folder(name: str) -> Path:
    """It is found without being imported."""
    spec = find_spec(name)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"No module named {name!r}")
    return Path(spec.origin).parent


def source_of(package: Path, patterns: Iterable[str]) -> str:
    return "\n".join(file.read_text(encoding="utf-8") for pattern in patterns for file in sorted(package.glob(pattern)))


def left_alone(what: str, settings: Iterable[str], driven: Container[str]) -> list[str]:
    """A line for `not_checked`, unless all the settings are driven."""
    rest = [name for name in settings if name not in driven and not name.startswith("_")]
    return [f"{what}, left at defaults: {', '.join(rest)}"] if rest else []
