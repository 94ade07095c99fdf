"""`[tool.kvspec]` in the nearest pyproject.toml."""

import os
import re
import tomllib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from kvspec.files.validation import read_file
from kvspec.spec.errors import KvspecError


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    engine: str | None = None
    features: list[str] | None = None
    seed: int | None = None
    time: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    scenarios: int | None = Field(default=None, gt=0)
    out: str | None = None
    baseline: str | None = None
    corpus: str | None = None
    policy: Literal["stock", "own"] | None = None
    """How the project's scheduler class admits and preempts. With `own`, `diff` compares outcomes only."""
    ignore: list[str] = []
    """The kinds of difference that are intended."""

    def declared(self, engine: str) -> str:
        """The name with the declared policy in it, so that a replay command works outside the project too."""
        options = {option.partition("=")[0].strip() for option in engine.split(",")[1:]}
        applies = self.policy == "stock" and "scheduler" in options and "policy" not in options
        return f"{engine},policy=stock" if applies else engine


class _Tools(BaseModel):
    kvspec: Settings = Settings()


class _Project(BaseModel):
    tool: _Tools = _Tools()


def _parse(content: bytes) -> Settings:
    return _Project.model_validate(tomllib.loads(content.decode("utf-8-sig"))).tool.kvspec


def load_settings(start: Path) -> Settings:
    """Paths in the table are relative to its file. They come back relative to the current folder."""
    files = (folder / "pyproject.toml" for folder in (start, *start.parents))
    path = next((file for file in files if file.is_file()), None)
    if path is None:
        return Settings()
    settings = read_file(path, _parse)
    if settings.time and settings.scenarios:
        raise KvspecError(f"{path}: [tool.kvspec] sets both time and scenarios")

    def rebased(value: str) -> str:
        return os.path.join(os.path.relpath(path.parent), os.path.expanduser(value))

    if settings.engine:
        # A bare `python=NAME` is looked up on PATH instead.
        option = r"(,\s*(?:path=|adapter=|python=(?=[^,]*/)))([^,]+)"
        settings.engine = re.sub(option, lambda match: match[1] + rebased(match[2]), settings.engine)
    for name in ("out", "baseline", "corpus"):
        if value := getattr(settings, name):
            setattr(settings, name, rebased(value))
    return settings
