"""A corpus: a folder of scenario files."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from kvspec.files.scenarios import ScenarioFile, StoredScenario, load_any_scenario, scenario_text
from kvspec.files.writing import write_atomically
from kvspec.spec.errors import KvspecError
from kvspec.spec.finding import AnyScenario
from kvspec.spec.scenario import Scenario

KEPT = "kept"
"""The folder in a corpus that searches add to."""

_COMPANIONS = (".html", ".md", ".py", ".witness")
"""What kvspec itself writes beside a scenario."""


@dataclass(frozen=True)
class Corpus:
    scenarios: dict[str, AnyScenario] = field(default_factory=dict)
    """By their paths in the folder."""
    strays: tuple[str, ...] = ()
    """Other files, such as `hang.json.txt`, that may have been meant to run."""


def load_corpus(folder: Path, shape: type[StoredScenario] = ScenarioFile) -> Corpus:
    if not folder.is_dir():
        raise KvspecError(f"{folder}: no such folder")
    scenarios, strays = {}, []
    for path in _files(folder, set()):
        name = path.relative_to(folder)
        is_hidden = any(part.startswith(".") for part in name.parts)
        if path.suffix.lower() == ".json":
            scenarios[str(name)] = load_any_scenario(path, shape)
        elif not (is_hidden or path.suffix in _COMPANIONS or path.stem.upper() in ("README", "LICENSE")):
            strays.append(str(name))
    if not scenarios:
        raise KvspecError(f"the corpus {folder} has no .json scenario; a timed search starts one in a new folder")
    return Corpus(scenarios, tuple(strays))


def _files(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Links are followed, each folder once."""
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise KvspecError(f"{folder}: {error.strerror}") from error
    for path in paths:
        yield from _files(path, visited) if os.path.isdir(path) else [path]


def keep_in_corpus(folder: Path, scenarios: Iterable[Scenario], most: int) -> None:
    """Adds files until there are `most`, and never removes one."""
    contents = (scenario_text(scenario).encode() for scenario in scenarios)
    files = {folder / KEPT / f"{sha256(content).hexdigest()[:12]}.json": content for content in contents}
    room = max(0, most - len([*folder.glob(f"{KEPT}/*.json")]))
    for path in [path for path in files if not path.exists()][:room]:
        write_atomically(path, files[path])
