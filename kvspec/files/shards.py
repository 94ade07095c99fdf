"""The JSON report of one shard, as `kvspec merge` reads it."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, FiniteFloat, model_validator

from kvspec.files.runs import StoredFinding
from kvspec.files.validation import read_file, require_known_format
from kvspec.spec.finding import Finding

MAX_BYTES = 2**29


class Search(BaseModel):
    """What all shards of a search have in common."""

    shards: int = Field(ge=1, le=9999)
    scenarios: int | None
    features: list[str] | None
    comparison: tuple[str, ...]
    corpus: str
    """A digest of the scenarios that the first shard replays."""


class StoredCandidate(BaseModel):
    key: str
    needs: frozenset[str]
    fault: str = ""
    excuse: str = ""
    """These four are of the failure, before it was shrunk."""
    place: int | None
    """None for a scenario of the corpus."""
    finding: StoredFinding | None
    known: str = ""
    """Why it does not fail the run, if it does not."""

    @model_validator(mode="after")
    def _can_be_read(self) -> "StoredCandidate":
        self.found()
        return self

    def found(self) -> Finding | None:
        return replace(self.finding.finding(), excuse=self.known) if self.finding else None


class Shard(BaseModel):
    index: int = Field(ge=1)
    search: Search
    leads: list[StoredCandidate]
    gone: list[str] = []
    """The faults and keys with which only the base failed."""

    @model_validator(mode="after")
    def _is_of_its_search(self) -> "Shard":
        if self.index > self.search.shards:
            raise ValueError(f"there is no shard {self.index} of {self.search.shards}")
        return self


class _Stats(BaseModel):
    steps: int
    seconds: FiniteFloat
    verdicts: dict[Literal["holds", "violated", "inconclusive", "refused", "unsupported"], int]
    situations: dict[str, int]
    tallies: dict[str, int]


class _Stale(BaseModel):
    key: str


class Lines(BaseModel):
    counted: int
    missed: dict[str, list[int]]
    """By function."""


class ShardReport(BaseModel):
    format: Literal[1]
    engine: str
    description: str
    seed: int
    reason: str
    stats: _Stats
    stale: list[_Stale]
    never_reached: list[str]
    not_checked: list[str]
    coverage: dict[str, Lines] = {}
    waivers: dict[str, str] = {}
    changes: dict[str, str] = {}
    shard: Shard


def load_shard(path: Path) -> ShardReport:
    def parse(content: bytes) -> ShardReport:
        data: Any = json.loads(content)
        require_known_format(data, 1)
        if not isinstance(data, dict) or "shard" not in data:
            raise ValueError("this is not the --json report of a search with --shard")
        return ShardReport.model_validate(data)

    return read_file(path, parse, MAX_BYTES)
