"""A set of rules as a BucketEngine."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

from kvspec.buckets.reference.rules import SOUND_BUCKETS, BucketRules
from kvspec.buckets.spec.config import BucketConfig
from kvspec.buckets.spec.engine import Warmed
from kvspec.buckets.spec.listing import parse_listing, require_few
from kvspec.buckets.spec.ranges import DIMENSIONS
from kvspec.buckets.spec.shapes import PHASES, Phase, Shape


@dataclass(frozen=True)
class BucketReference:
    rules: BucketRules = SOUND_BUCKETS

    def warm_up(self, config: BucketConfig) -> tuple[Warmed, Callable[[Phase, Shape], Shape]]:
        rules = self.rules
        rules.require_served(config)
        if config.bucket_file:
            candidates, promised = parse_listing(config.bucket_file), {}
        else:
            ranges = rules.ranges(config)
            require_few(max(span.maximum // span.step for span in ranges.values()))
            values = {dimension: rules.values(config, dimension, span) for dimension, span in ranges.items()}
            for phase in PHASES:
                require_few(prod(len(values[dimension]) for dimension in DIMENSIONS[phase].values()))
            candidates = {phase: sorted(set(rules.grid(config, phase, values))) for phase in PHASES}
            promised = ranges if rules.limits_padding(config) else {}
        buckets = {phase: sorted(set(rules.filtered(config, phase, candidates[phase]))) for phase in PHASES}
        for phase in PHASES:
            if not buckets[phase]:
                raise RuntimeError(f"these settings leave no {phase} bucket")
        return Warmed(buckets, promised), lambda phase, shape: rules.find(config, phase, buckets[phase], shape)
