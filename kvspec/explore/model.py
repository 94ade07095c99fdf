"""A finite model: one config, and bounds on what clients may do."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod

from kvspec.spec.arithmetic import Tokens
from kvspec.spec.config import Config
from kvspec.spec.errors import require_range
from kvspec.spec.scenario import Add, Load, Prompt

MAX_SHAPES = 1000
_CHOICES = ("prompts", "max_tokens", "priorities", "drafting", "loads", "send_steps")


@dataclass(frozen=True)
class Workload:
    """Up to `requests` requests arrive, at any time, each with any combination of the other fields."""

    requests: int
    prompts: tuple[Tokens | Prompt, ...]
    """A number is that many tokens of one text that all such prompts share."""
    max_tokens: tuple[Tokens, ...] = (1,)
    priorities: tuple[int, ...] = (0,)
    drafting: tuple[tuple[tuple[Tokens, Tokens], ...], ...] = ((),)
    loads: tuple[Load, ...] = (Load(),)
    """For a request's first admission."""
    send_steps: tuple[int, ...] = (0,)
    ties: bool = False
    aborts: bool = False

    def __post_init__(self) -> None:
        require_range("requests", self.requests, 1, 16)
        for name in _CHOICES:
            require_range(f"the number of {name}", len(getattr(self, name)), 1, MAX_SHAPES)
        require_range("the number of combinations", prod(len(getattr(self, name)) for name in _CHOICES), 1, MAX_SHAPES)
        list(self.arrivals("r"))  # Each must be a request that a scenario may hold.

    def arrivals(self, name: str) -> Iterator[Add]:
        ties = (False, True) if self.ties else (False,)
        choices = product(
            self.prompts, self.max_tokens, self.priorities, self.drafting, self.loads, self.send_steps, ties
        )
        for prompt, max_tokens, priority, drafting, load, send_steps, tied in choices:
            runs = (("text", prompt),) if isinstance(prompt, int) else prompt
            request = Add(name, runs, max_tokens, priority=priority, tied=tied, drafting=drafting)
            yield replace(request, loads=() if load == Load() else (load,), send_steps=send_steps)


@dataclass(frozen=True)
class Model:
    config: Config
    workload: Workload
    description: str = ""
    expect: dict[str, str] = field(default_factory=dict)
    """For `reference` or a profile's name: `holds`, `refused`, or a property that is violated."""

    def __post_init__(self) -> None:
        if self.config.media_size:
            raise ValueError("config.encoder: a model cannot have an encoder")
        longest = max(add.prompt_length for add in self.workload.arrivals("r"))
        if longest >= self.config.max_model_len + self.config.pooling:
            raise ValueError(f"workload.prompts: a prompt of {longest} tokens does not fit config.max_model_len")
