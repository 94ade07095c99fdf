"""A request, as the scheduler sees it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from kvspec.spec.arithmetic import BlockId, Position, Tokens
from kvspec.spec.fake_model import Text
from kvspec.spec.scenario import Add

Tables = list[list[BlockId]]
"""One block table per cache group."""


class Rank(NamedTuple):
    """What an order of requests can go by."""

    priority: int
    arrival: int
    number: int
    """Its place in the order added."""
    name: str


@dataclass
class Reuse:
    """What a request has had from the prefix cache and given to it, since it was last admitted."""

    hit: Position = 0
    fork: Position = 0
    """Where it parts from a cached prefix that only some of the groups still have. 0 is nowhere."""
    published: Position = 0
    last_state: Position = 0
    """The last Mamba state that it has published."""


@dataclass(eq=False)
class Request:
    asked: Add
    rank: Rank
    text: Text
    """The prompt, and the output of the steps that have settled."""
    tables: Tables = field(default_factory=list)
    """Empty unless the request is running."""
    settled: Position = 0
    """How many tokens the settled steps have computed."""
    in_flight: list["Chunk"] = field(default_factory=list)
    outdated: list["Chunk"] = field(default_factory=list)
    """Steps in flight from before it was preempted. Their KV is lost, but their tokens still count."""
    drafts: list[int] = field(default_factory=list)
    """What its next step may verify."""
    is_decoding: bool = False
    """Its latest step samples."""
    reuse: Reuse = field(default_factory=Reuse)

    @property
    def name(self) -> str:
        return self.asked.request

    @property
    def prompt(self) -> Tokens:
        return self.asked.prompt_length

    @property
    def known(self) -> Tokens:
        return len(self.text)

    @property
    def position(self) -> Position:
        """Where its next step starts, if every draft in flight is accepted."""
        return self.settled + sum(chunk.count for chunk in self.in_flight)

    @property
    def is_about_to_finish(self) -> bool:
        """The steps in flight will reach `max_tokens` even if all their drafts are rejected."""
        return self.known - self.prompt + sum(chunk.samples for chunk in self.in_flight) >= self.asked.max_tokens

    def undrafted(self, start: Position) -> Tokens:
        """The known tokens from `start` on, or else the one that a step in flight is sampling."""
        return max(1, self.known - start)


@dataclass(eq=False)
class Chunk:
    """One request's part of a step."""

    request: Request
    start: Position
    count: Tokens
    drafts: list[int]
    samples: bool
    admitted: bool
    new_blocks: Tables = field(default_factory=list)

    @property
    def end(self) -> Position:
        return self.start + self.count

    @property
    def certain_end(self) -> Position:
        return self.end - len(self.drafts)
