"""Model files: TOML with a format version."""

import json
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from kvspec.explore.model import Model, Workload
from kvspec.files.validation import read_file, require_known_format
from kvspec.spec.config import Config

FORMAT = 2


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    format: Literal[1, 2]
    description: str = ""
    config: Config
    workload: Workload
    expect: dict[str, str] = {}


def load_model(path: Path, rule_sets: Collection[str], verdicts: Collection[str]) -> Model:
    """`rule_sets` and `verdicts` are what the table `expect` may name."""

    def parse(content: bytes) -> Model:
        data = tomllib.loads(content.decode("utf-8-sig"))
        require_known_format(data, FORMAT)
        file = _File.model_validate_json(json.dumps(data, default=str))
        for name, verdict in file.expect.items():
            if name not in rule_sets:
                raise ValueError(f"expect.{name}: unknown key; the keys are {', '.join(rule_sets)}")
            if verdict not in verdicts:
                raise ValueError(f"expect.{name}: {verdict!r} is none of {', '.join(verdicts)}")
        return Model(file.config, file.workload, file.description, file.expect)

    return read_file(path, parse)
