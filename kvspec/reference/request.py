"""A request, as the scheduler sees it."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kvspec.harness.fake_model import Text
from kvspec.harness.media import Item
from kvspec.spec.arithmetic import BlockId, Position, Tokens
from kvspec.spec.scenario import Add, Input
from kvspec.spec.trace import Loading

Tables = list[list[BlockId]]
"""One block table per cache group."""


class Rank(NamedTuple):
    """What an order of requests can go by."""

    priority: int
    arrival: int
    number: int
    """Its place in the order added."""
    name: str


class Turn(NamedTuple):
    """What a client asks for at one go. Only a streaming request has more than one."""

    prompt: Tokens
    """All that comes before the output."""
    max_tokens: Tokens
    stop_token: int | None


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
    items: list[Item]
    turn: Turn
    inputs: list[tuple[Input, int] | None] = field(default_factory=list)
    """The turns to come, each with its arrival. None ends them."""
    is_running: bool = False
    has_ended: bool = False
    waits_for: Literal["grammar", "load", "input"] | None = None
    load: Loading | None = None
    """An asynchronous load that has ended, until the request is admitted."""
    tables: Tables = field(default_factory=list)
    """A queued request has blocks only after a load or a turn. It is then called parked."""
    settled: Position = 0
    """How many tokens the settled steps have computed."""
    in_flight: list["Chunk"] = field(default_factory=list)
    outdated: list["Chunk"] = field(default_factory=list)
    """Steps in flight from before it was preempted. Their KV is lost, but their tokens still count."""
    discarded: list["Chunk"] = field(default_factory=list)
    """Steps in flight of which nothing counts."""
    drafts: list[int] = field(default_factory=list)
    """What its next step may verify."""
    is_decoding: bool = False
    """Its latest step samples."""
    preemptions: int = 0
    rest: int = 0
    """The steps that it has yet to sit out."""
    reuse: Reuse = field(default_factory=Reuse)

    @property
    def name(self) -> str:
        return self.asked.request

    @property
    def prompt(self) -> Tokens:
        return self.turn.prompt

    @property
    def known(self) -> Tokens:
        return len(self.text)

    @property
    def position(self) -> Position:
        """Where its next step starts, if every draft in flight is accepted."""
        return self.settled + sum(chunk.count for chunk in self.in_flight)

    @property
    def is_loading(self) -> bool:
        """A transfer may still write its blocks."""
        return self.waits_for == "load" and self.load is None

    @property
    def samples_in_flight(self) -> int:
        return sum(chunk.samples for chunk in self.in_flight)

    def discard_steps(self) -> None:
        self.discarded += self.outdated + self.in_flight
        self.in_flight, self.outdated, self.drafts = [], [], []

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
    loaded: Tokens = 0
    """How many of the tokens before `start` a connector is to load. An asynchronous load has no other tokens."""
    items: list[int] = field(default_factory=list)
    """The media that the step encodes for it."""
    new_blocks: Tables = field(default_factory=list)

    @property
    def end(self) -> Position:
        return self.start + self.count

    @property
    def certain_end(self) -> Position:
        return self.end - len(self.drafts)
