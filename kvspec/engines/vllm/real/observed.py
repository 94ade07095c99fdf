"""What a run on the real model runner shows, beyond its trace. Standard library only."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Sample(NamedTuple):
    """One token of output, as the client is sent it."""

    token: int
    """The scenario's own, to which the sampler is steered."""
    logprob: float
    """The model's, from before the steering."""
    likeliest: int
    """What greedy sampling would have given."""


@dataclass
class Reply:
    """The output for one prompt. A streaming request has one for each turn."""

    request: str
    samples: list[Sample]
    alone: list[Sample]
    """For the same prompt on an idle engine, with no prefix cache, drafts or connector."""


@dataclass
class Observed:
    """Asks about the latest scenario. The answer has these fields filled in."""

    replies: list[Reply] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)
    mismatches: list[str] = field(default_factory=list)
    """Where the fake runner, which is sent the same steps, did otherwise."""
    patches: list[str] = field(default_factory=list)
