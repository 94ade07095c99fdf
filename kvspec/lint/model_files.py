"""Gets a model's `config.json`, and nothing else of it."""

import json
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import mkdtemp
from typing import Any

from kvspec.files.validation import read_file
from kvspec.lint.launches.limits import MAX_DEPTH
from kvspec.spec.errors import KvspecError, Unsupported

_ON_THE_HUB = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_POINTS_TO_CODE = "auto_map"
_COUNT = re.compile(r"layers?$|experts$|^depth$|parallel_size$|^num_(speculative_tokens|labels)$|^max_loras$")
MAX_COUNT = 1024
"""The release builds a list as long as each of these counts."""


@dataclass(frozen=True)
class ModelCopy:
    name: str
    folder: str
    """It holds the model's config alone, and keeps its name, from which vLLM infers some things."""
    names_code: bool
    """The original points to code of its own. The copy does not."""


def model_copy(name: str, source: Path | None, scratch: Path, revision: str | None = None) -> ModelCopy:
    """`source` is the model's folder or file, if it is on this machine."""
    source = source or _from_the_hub(name, revision)
    file = source / "config.json" if source.is_dir() else source
    if file.suffix != ".json" or not file.is_file():
        raise Unsupported(f"the model {name} has no config.json")
    config = read_file(file, json.loads)
    if not isinstance(config, dict):
        raise KvspecError(f"{file}: not a model's config")
    require_modest(config, str(file))
    folder = Path(mkdtemp(dir=scratch), "m-" + re.sub(r"[^\w.-]", "-", PurePosixPath(name).name)[-100:])
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(without_code(config)))
    return ModelCopy(name, str(folder), _POINTS_TO_CODE in config)


def require_modest(value: Any, place: str, depth: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise KvspecError(f"{place}: nested more than {MAX_DEPTH} deep")
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, each in items:
        if _COUNT.search(str(key)) and isinstance(each, int | float) and each > MAX_COUNT:
            raise KvspecError(f"{place}: {key} may be at most {MAX_COUNT:,}")
        require_modest(each, place, depth + 1)


def without_code(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: without_code(each) for key, each in value.items() if key != _POINTS_TO_CODE}


def _from_the_hub(name: str, revision: str | None) -> Path:
    if not _ON_THE_HUB.fullmatch(name):
        raise Unsupported(f"the model {name} is not on this machine")
    # It takes a third of a second to import.
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, "config.json", revision=revision))
    except (OSError, ValueError) as error:
        raise Unsupported(
            f"the model {name} is no folder here, and the Hugging Face hub did not give its config.json "
            f"({type(error).__name__})"
        ) from error
