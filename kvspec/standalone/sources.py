"""Finds the modules of kvspec that some code needs, by reading it. An adapter cannot be imported without its engine."""

import ast
import re
from collections.abc import Iterable, Iterator
from importlib.util import resolve_name
from pathlib import Path

import kvspec

_ROOT = Path(kvspec.__file__).parent.parent


def needed_sources(names: Iterable[str]) -> dict[str, str]:
    """The text of these modules, of their packages and of all that they use in turn, by relative path."""
    found: dict[str, str] = {}
    files = [file for name in names for file in _files(name)]
    while files:
        if (file := files.pop()).as_posix() not in found:
            found[file.as_posix()] = text = (_ROOT / file).read_text(encoding="utf-8")
            files += (used for name in names_used(text, ".".join(file.parent.parts)) for used in _files(name))
    return dict(sorted(found.items()))


def names_used(source: str, package: str = "") -> Iterator[str]:
    """Strings count, since plugins and subprocesses are loaded by name."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from names_in(node.value)


def names_in(text: str) -> list[str]:
    return re.findall(r"\bkvspec(?:\.\w+)+", text)


def _files(name: str) -> Iterator[Path]:
    """Those that Python loads on the way to a dotted name, which may end in an attribute."""
    parts = name.split(".")
    for length in range(1, len(parts) + 1 if parts[0] == "kvspec" else 0):
        stem = Path(*parts[:length])
        yield from (file for file in (stem / "__init__.py", stem.with_suffix(".py")) if (_ROOT / file).is_file())
