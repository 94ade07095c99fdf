"""A request as the scheduler sees it, and its parts in steps."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kvspec.harness.fake_model import Text
from kvspec.harness.media import Item
from kvspec.spec.arithmetic import BlockId, Position, Tokens
from kvspec.spec.scenario import Add, Input
from kvspec.spec.trace import Checkpoint, Loading

Tables = list[list[BlockId]]
"""One block table per cache group."""


class Turn(NamedTuple):
    """What a client asks for at one go. Only a streaming request has more than one."""

    prompt: Tokens
    """All that comes before the output."""
    max_tokens: Tokens
    stop_token: int | None


@dataclass(eq=False, kw_only=True)
class Request:
    asked: Add
    arrival: int
    number: int
    """Its place in the order added."""
    text: Text
    """The prompt, and the output of the steps that have settled."""
    turn: Turn
    items: list[Item] = field(default_factory=list)
    """The media in its prompt."""
    inputs: list[tuple[Input, int]] = field(default_factory=list)
    """The turns to come, each with its arrival."""
    has_all_input: bool = True
    status: Literal["waiting", "running", "finished", "aborted"] = "waiting"
    waits_for: Literal["grammar", "load", "input"] | None = None
    load: Loading | None = None
    """An asynchronous load that has ended, until the request is admitted."""
    tables: Tables = field(default_factory=list)
    """A waiting request has blocks only after a load or a turn. It is then called parked."""
    settled: Position = 0
    """How many tokens have their KV, by the steps whose results are in."""
    published: Position = 0
    """How far its blocks are in the prefix cache."""
    in_flight: list["Chunk"] = field(default_factory=list)
    stale: list["Chunk"] = field(default_factory=list)
    """Steps in flight from before it was preempted. Their KV is lost, but their tokens still count."""
    discarded: list["Chunk"] = field(default_factory=list)
    """Steps in flight of which nothing counts."""
    drafts: list[int] = field(default_factory=list)
    """What its next step may verify."""

    @property
    def name(self) -> str:
        return self.asked.request

    @property
    def known(self) -> Tokens:
        """The tokens whose values are known: vLLM's `num_tokens`."""
        return len(self.text)

    @property
    def outputs(self) -> Tokens:
        return self.known - self.turn.prompt

    @property
    def position(self) -> Position:
        """Where its next step starts if every draft in flight is accepted: vLLM's `num_computed_tokens`."""
        return self.settled + sum(chunk.count for chunk in self.in_flight)

    @property
    def is_running(self) -> bool:
        return self.status == "running"

    @property
    def is_loading(self) -> bool:
        """A transfer may still write its blocks."""
        return self.waits_for == "load" and self.load is None

    @property
    def samples_in_flight(self) -> int:
        return len([chunk for chunk in self.in_flight if chunk.samples])

    def discard_steps(self) -> None:
        self.discarded += self.stale + self.in_flight
        self.in_flight, self.stale, self.drafts = [], [], []


@dataclass(eq=False, kw_only=True)
class Chunk:
    """One request's part of a step: `count` tokens from `start`, of which the last may be drafts."""

    request: Request
    start: Position
    count: Tokens
    admitted: bool
    """The request was waiting until this step."""
    drafts: list[int] = field(default_factory=list)
    samples: bool = False
    """It reaches the end of the known tokens, so the model samples a new one."""
    loaded: Tokens = 0
    """How many of the tokens before `start` a connector is to load. An asynchronous load has a `count` of 0."""
    items: list[int] = field(default_factory=list)
    """The media that the step encodes for it."""
    new_blocks: Tables = field(default_factory=list)
    checkpoints: list[Checkpoint] = field(default_factory=list)

    @property
    def end(self) -> Position:
        return self.start + self.count

    @property
    def certain_end(self) -> Position:
        return self.end - len(self.drafts)


@dataclass
class Batch:
    """A step, from when it is planned until it settles."""

    chunks: list[Chunk] = field(default_factory=list)
    preempted: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    """The requests that asked for blocks in vain."""
    deferred: list[BlockId] = field(default_factory=list)
    """The blocks that are freed when it settles."""
