"""A request, as the scheduler sees it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from kvspec.spec.arithmetic import BlockId, Position, Tokens
from kvspec.spec.fake_model import Text
from kvspec.spec.scenario import Add


class Rank(NamedTuple):
    """What an order of requests can go by."""

    priority: int
    arrival: int
    number: int
    """Its place in the order added."""


@dataclass(eq=False)
class Request:
    asked: Add
    rank: Rank
    text: Text
    """The prompt, and the output of the steps that have settled."""
    tables: list[list[BlockId]] = field(default_factory=list)
    """One block table per cache group. Empty unless the request is running."""
    settled: Position = 0
    """How many tokens the settled steps have computed."""
    in_flight: list["Chunk"] = field(default_factory=list)
    drafts: list[int] = field(default_factory=list)
    """What its next step may verify."""

    @property
    def name(self) -> str:
        return self.asked.request

    @property
    def position(self) -> Position:
        """Where its next step starts, if every draft in flight is accepted."""
        return self.settled + sum(chunk.count for chunk in self.in_flight)

    @property
    def undrafted(self) -> Tokens:
        """The known tokens still to schedule, or else the one that a step in flight is sampling."""
        return max(1, len(self.text) - self.position)

    @property
    def is_about_to_finish(self) -> bool:
        """The steps in flight will reach `max_tokens` even if all their drafts are rejected."""
        outputs = len(self.text) - self.asked.prompt_length + sum(chunk.samples for chunk in self.in_flight)
        return outputs >= self.asked.max_tokens


@dataclass(eq=False)
class Chunk:
    """One request's part of a step."""

    request: Request
    start: Position
    count: Tokens
    drafts: list[int]
    samples: bool
    admitted: bool
    new_blocks: list[list[BlockId]] = field(default_factory=list)
