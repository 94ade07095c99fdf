"""A scenario: a config and what clients do. Every list of events is legal on every engine."""

from dataclasses import dataclass
from typing import Literal

from kvspec.spec.arithmetic import Tokens
from kvspec.spec.config import MAX_LENGTH, Config
from kvspec.spec.errors import require_range

MAX_EVENTS = 10_000
MAX_TOKENS: Tokens = 2**21
MAX_STEPS = 100_000
SAMPLED_VOCABULARY = 7
"""The fake model samples tokens 0 to 6."""

REPLY = "reply"
"""The segment that stands for the model's own continuation, as in the second turn of a chat."""

Prompt = tuple[tuple[str, Tokens], ...]
"""Runs of (segment, length). A run is the first tokens of its segment, so equal names share a prefix."""


def _require_name(what: str, name: str) -> None:
    if not (0 < len(name) <= 64 and name.isprintable()):
        raise ValueError(f"{what} must be 1 to 64 printable characters")


@dataclass(frozen=True)
class Add:
    """A request arrives."""

    request: str
    prompt: Prompt
    max_tokens: Tokens = 1
    stop_token: int | None = None
    priority: int = 0
    """Lower goes first."""
    tied: bool = False
    """It arrives at the same instant as the request before it."""
    salt: str = ""
    """Requests with different salts must not share cached blocks."""
    drafting: tuple[tuple[Tokens, Tokens], ...] = ()
    """A repeating script of (drafts proposed, drafts right). Empty means as many as allowed, all right."""
    event: Literal["add"] = "add"

    def __post_init__(self) -> None:
        _require_name("request", self.request)
        if self.salt:
            _require_name("salt", self.salt)
        for segment, length in self.prompt:
            _require_name("the name of a segment", segment)
            require_range("the length of a run", length, 1, MAX_LENGTH)
        require_range("the length of a prompt", self.prompt_length, 1, MAX_LENGTH)
        require_range("max_tokens", self.max_tokens, 1, MAX_LENGTH)
        require_range("priority", self.priority, -(2**31), 2**31)
        require_range("stop_token", self.stop_token or 0, 0, SAMPLED_VOCABULARY - 1)
        for proposed, right in self.drafting:
            require_range("the drafts proposed", proposed, 0, 64)
            require_range("the drafts right", right, 0, 64)

    @property
    def prompt_length(self) -> Tokens:
        return sum(length for _, length in self.prompt)


@dataclass(frozen=True)
class Step:
    """The engine's loop takes some turns, as far as it has work."""

    times: int = 1
    event: Literal["step"] = "step"

    def __post_init__(self) -> None:
        require_range("times", self.times, 1, MAX_STEPS)


@dataclass(frozen=True)
class Abort:
    """A client gives up."""

    request: str
    event: Literal["abort"] = "abort"


Event = Add | Step | Abort


@dataclass(frozen=True)
class Scenario:
    """After its last event a scenario drains: arrivals stop and the engine steps until it is idle."""

    config: Config
    events: tuple[Event, ...]

    def __post_init__(self) -> None:
        require_range("the number of events", len(self.events), 0, MAX_EVENTS)
        require_range("the sum of all prompts and max_tokens", self.tokens, 0, MAX_TOKENS)
        steps = sum(event.times for event in self.events if isinstance(event, Step))
        require_range("the sum of all steps", steps, 0, MAX_STEPS)

    @property
    def requests(self) -> list[Add]:
        return [event for event in self.events if isinstance(event, Add)]

    @property
    def tokens(self) -> Tokens:
        return sum(add.prompt_length + add.max_tokens for add in self.requests)
