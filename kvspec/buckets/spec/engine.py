"""What kvspec needs of an engine with buckets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from kvspec.buckets.spec.config import BucketConfig
from kvspec.buckets.spec.listing import Buckets
from kvspec.buckets.spec.ranges import Dimension, Range
from kvspec.buckets.spec.shapes import Phase, Shape
from kvspec.harness.player import crash_of
from kvspec.spec.errors import KvspecError, Refused, Unsupported
from kvspec.spec.trace import Crashed, NotStarted

Lookup = tuple[Phase, Shape]


@dataclass(frozen=True)
class Warmed:
    buckets: Buckets
    ranges: dict[Dimension, Range] = field(default_factory=dict)
    """Those for which the engine promises limits on padding."""


class BucketEngine(Protocol):
    def warm_up(self, config: BucketConfig) -> tuple[Warmed, Callable[[Phase, Shape], Shape]]:
        """The buckets, and a lookup that each time starts from just those. Raises Refused or Unsupported."""


@dataclass(frozen=True)
class Answers:
    warmed: Warmed
    found: dict[Lookup, Shape]


BucketOutcome = Answers | Crashed | NotStarted
Ask = Callable[[BucketConfig, Sequence[Lookup]], BucketOutcome]


def ask(engine: BucketEngine, config: BucketConfig, lookups: Sequence[Lookup]) -> BucketOutcome:
    try:
        warmed, find = engine.warm_up(config)
        return Answers(warmed, {lookup: find(*lookup) for lookup in lookups})
    except Refused as refusal:
        return NotStarted("refused", str(refusal))
    except Unsupported as lack:
        return NotStarted("unsupported", str(lack))
    except KvspecError:
        raise
    except Exception as error:
        return crash_of(error)
