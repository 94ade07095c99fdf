"""`[tool.kvspec]` in the nearest pyproject.toml."""

import os
import re
import tomllib
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from kvspec.files.validation import first_problem
from kvspec.spec.errors import KvspecError


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    engine: str | None = None
    features: list[str] | None = None
    seed: int | None = None
    time: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    scenarios: int | None = Field(default=None, gt=0)
    out: str | None = None


def load_settings(start: Path) -> Settings:
    """Paths in the table are relative to its file. They come back relative to the current folder."""
    files = (folder / "pyproject.toml" for folder in (start, *start.parents))
    path = next((file for file in files if file.is_file()), None)
    if path is None:
        return Settings()
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool", {}).get("kvspec", {})
        settings = Settings.model_validate(table)
    except ValidationError as error:
        raise KvspecError(f"{path}: [tool.kvspec] {first_problem(error)}") from None
    except UnicodeDecodeError:
        raise KvspecError(f"{path}: not UTF-8 text") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise KvspecError(f"{path}: {error}") from None
    if settings.time and settings.scenarios:
        raise KvspecError(f"{path}: [tool.kvspec] sets both time and scenarios")

    def rebased(value: str) -> str:
        return os.path.join(os.path.relpath(path.parent), os.path.expanduser(value))

    if settings.engine:
        # A bare `python=NAME` is looked up on PATH instead.
        option = r"(,\s*(?:path=|adapter=|python=(?=[^,]*/)))([^,]+)"
        settings.engine = re.sub(option, lambda match: match[1] + rebased(match[2]), settings.engine)
    if settings.out:
        settings.out = rebased(settings.out)
    return settings
