"""`[tool.kvspec]` in the nearest pyproject.toml that has it."""

import json
import os
import re
import tomllib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, field_validator

from kvspec.files.validation import read_file
from kvspec.spec.config import MAX_LENGTH
from kvspec.spec.errors import KvspecError
from kvspec.spec.features import parse_features

MAX_JOBS = 256

_Dotted = Annotated[str, Field(pattern=r"^\w+(\.\w+)*$")]
_Size = Annotated[int, Field(ge=1, le=MAX_LENGTH)]


class PluginSettings(BaseModel):
    """What a vLLM plugin needs in order to run without its device."""

    model_config = ConfigDict(extra="forbid", strict=True)

    environment: dict[Annotated[str, Field(pattern=r"^\w+$")], Annotated[str, Field(pattern=r"^[^\x00]*$")]] = {}
    engine_args: dict[Annotated[str, Field(pattern=r"^--[\w.-]+$")], str] = {}
    platform: Annotated[str, Field(pattern=r"^\w+(\.\w+)+$")] = ""
    imports: list[Annotated[str, Field(pattern=r"^\w+(\.\w+)*(:\w+)?$")]] = []
    stubs: list[_Dotted] = []
    sizes: dict[
        Literal["block_size", "max_model_len", "token_budget", "max_running"],
        Annotated[list[_Size], Field(min_length=1)],
    ] = {}
    supports: list[str] | None = None

    @field_validator("environment", "engine_args", mode="before")
    @classmethod
    def _as_typed_in_a_shell(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        return {
            key: value if isinstance(value, str) else json.dumps(value, default=str) for key, value in table.items()
        }

    @field_validator("engine_args")
    @classmethod
    def _transfer_settings_can_be_merged(cls, flags: dict[str, str]) -> dict[str, str]:
        with suppress(ValueError):
            if isinstance(json.loads(flags.get("--kv-transfer-config", "{}")), dict):
                return flags
        raise ValueError("--kv-transfer-config must be a table")

    @field_validator("supports")
    @classmethod
    def _known_features(cls, names: list[str]) -> list[str]:
        try:
            return sorted(parse_features(names))
        except KvspecError as error:
            raise ValueError(error) from None


class Settings(PluginSettings):
    _file: Path = PrivateAttr(Path("pyproject.toml"))

    engine: str | None = None
    features: list[str] | None = None
    seed: int | None = None
    time: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    scenarios: int | None = Field(default=None, gt=0)
    jobs: int | None = Field(default=None, gt=0, le=MAX_JOBS)
    out: str | None = None
    baseline: str | None = None
    corpus: str | None = None
    policy: Literal["stock", "own"] | None = None
    """How the project's scheduler class admits and preempts. With `own`, `diff` compares outcomes only."""
    ignore: list[str] = []
    """The kinds of difference that are intended."""

    waive: dict[str, Annotated[str, Field(pattern=r"\S")]] = {}
    """Clauses or properties that are not enforced, each with the reason."""

    @property
    def file(self) -> Path:
        return self._file

    def declared(self, engine: str) -> str:
        """The name with what the project declares in it, so that a replay command works outside the project too."""
        pairs = [option.strip().partition("=")[::2] for option in engine.split(",")[1:]]
        options = {key for key, _ in pairs}
        folders = [Path(value).expanduser().resolve() for key, value in pairs if key == "path"]
        is_the_projects = (
            engine == self.engine
            or "scheduler" in options
            or any(folder.is_relative_to(self._file.parent.resolve()) for folder in folders)
        )
        has_plugin = not self.model_fields_set.isdisjoint(PluginSettings.model_fields)
        if has_plugin and is_the_projects and "settings" not in options and not engine.startswith("reference"):
            engine += f",settings={self._file}"
        if self.policy == "stock" and (options & {"scheduler"} or ",settings=" in engine) and "policy" not in options:
            engine += ",policy=stock"
        return engine


class _Tools(BaseModel):
    kvspec: Settings = Settings()


class _Project(BaseModel):
    tool: _Tools = _Tools()


def _parse(content: bytes) -> Settings:
    return _Project.model_validate(tomllib.loads(content.decode("utf-8-sig"))).tool.kvspec


def with_paths(engine: str, change: Callable[[str], str]) -> str:
    """A bare `python=NAME` is no path: it is looked up on PATH."""
    option = r"(,\s*(?:path=|adapter=|settings=|python=(?=[^,]*/)))([^,]+)"
    return re.sub(option, lambda match: match[1] + change(match[2]), engine)


def read_settings(path: Path) -> Settings:
    settings = read_file(path, _parse)
    if not settings.model_fields_set:
        raise KvspecError(f"{path} has nothing under [tool.kvspec]")
    return settings


def load_settings(start: Path) -> Settings:
    """Paths in the table are relative to its file. They come back relative to the current folder."""
    files = (folder / "pyproject.toml" for folder in (start, *start.parents))
    tables = ((file, read_file(file, _parse)) for file in files if file.is_file())
    path, settings = next(((file, table) for file, table in tables if table.model_fields_set), (None, Settings()))
    if path is None:
        return settings
    settings._file = Path(os.path.relpath(path))
    if settings.time and settings.scenarios:
        raise KvspecError(f"{path}: [tool.kvspec] sets both time and scenarios")

    def rebased(value: str) -> str:
        return os.path.join(os.path.relpath(path.parent), os.path.expanduser(value)).removesuffix("/.")

    if settings.engine:
        settings.engine = with_paths(settings.engine, rebased)
    for name in ("out", "baseline", "corpus"):
        if value := getattr(settings, name):
            setattr(settings, name, rebased(value))
    return settings
