"""What kvspec needs of an engine with buckets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from kvspec.spec.buckets.config import BucketConfig
from kvspec.spec.buckets.listing import Buckets
from kvspec.spec.buckets.ranges import Dimension, Range
from kvspec.spec.buckets.shapes import Phase, Shape
from kvspec.spec.errors import KvspecError, Refused, Unsupported
from kvspec.spec.player import crash_of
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
