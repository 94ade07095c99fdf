"""The values that one dimension of the buckets takes, and how much padding they may leave."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from kvspec.buckets.spec.shapes import Phase

Dimension = Literal["PROMPT_BS", "PROMPT_QUERY", "PROMPT_CTX", "DECODE_BS", "DECODE_BLOCK"]
DIMENSIONS: dict[Phase, dict[str, Dimension]] = {
    "prompt": {"sequences": "PROMPT_BS", "query": "PROMPT_QUERY", "blocks": "PROMPT_CTX"},
    "decode": {"sequences": "DECODE_BS", "blocks": "DECODE_BLOCK"},
}
"""The name under which each field of a shape is configured."""


@dataclass(frozen=True)
class Range:
    minimum: int
    """0 is a value like any other: a prompt with no context."""
    step: int
    maximum: int
    pad_max: int = 0
    """The most padding. 0 is no limit."""
    pad_percent: int = 0
    """The most padding, as a share of the bucket. 0 allows none, so every step is kept."""

    def exceeds_limits(self, value: int, bucket: int) -> bool:
        padding = bucket - value
        return 0 < self.pad_max < padding or 100 * padding > self.pad_percent * bucket

    def pads_too_much(self, value: int, bucket: int) -> bool:
        """The limits do not bind below the minimum, nor within one step."""
        return value >= self.minimum and bucket - value >= self.step and self.exceeds_limits(value, bucket)

    def values(self) -> list[int]:
        """The minimum, doubled up to the step; then as few steps as the limits allow; and the maximum."""
        kept = [self.minimum]
        while (double := max(1, 2 * kept[-1])) < min(self.step, self.maximum):
            kept.append(double)
        steps = [*range((kept[-1] // self.step + 1) * self.step, self.maximum, self.step), self.maximum]
        for value, following in pairwise(steps):
            if self.exceeds_limits(kept[-1] + 1, following):
                kept.append(value)
        return sorted({*kept, self.maximum})
