"""A scenario for buckets: settings, and what to check about some shapes."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from kvspec.buckets.spec.config import BucketConfig
from kvspec.buckets.spec.shapes import Phase, Shape
from kvspec.spec.errors import require_range

MAX_PROBES = 100

Check = Literal["coverage", "fallback", "padding", "bucket"]


@dataclass(frozen=True)
class Probe:
    """Has the shape a warmed bucket; is what it is given within the hard limits; is it padded within the limits?

    With "bucket" the shape is a bucket: if it is warmed, can it occur?
    """

    check: Check
    phase: Phase
    shape: Shape

    def __post_init__(self) -> None:
        for name, value in self.shape._asdict().items():
            require_range(name, value, 0, 2**40)


@dataclass(frozen=True)
class BucketScenario:
    """Only its probes are judged, so a scenario saved for one fault holds once that is fixed."""

    config: BucketConfig
    probes: tuple[Probe, ...] = ()

    def __post_init__(self) -> None:
        require_range("the number of probes", len(self.probes), 0, MAX_PROBES)

    def as_stored(self) -> tuple[str, dict[str, Any], dict[str, list[dict[str, Any]]]]:
        return "buckets", asdict(self.config), {"probes": list(map(asdict, self.probes))}
