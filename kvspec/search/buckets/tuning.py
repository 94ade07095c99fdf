"""Looks for settings that cover every shape with few buckets and little padding.

Where all shapes count the same, even steps pad least. So it only chooses how many steps each dimension gets.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product, zip_longest

from kvspec.reference.buckets.rules import ceilings
from kvspec.search.buckets.audit import Audit, audit, bucket_count, is_sound
from kvspec.search.buckets.targets import BucketTarget, reference_buckets
from kvspec.spec.arithmetic import blocks_for
from kvspec.spec.buckets.config import PROMPTS_VARIABLE, BucketConfig
from kvspec.spec.buckets.engine import Answers
from kvspec.spec.buckets.listing import listing_text
from kvspec.spec.buckets.lookup import stretches
from kvspec.spec.buckets.padding import mean_share, padding_of
from kvspec.spec.buckets.ranges import DIMENSIONS, Dimension
from kvspec.spec.buckets.reach import sure_limits
from kvspec.spec.buckets.shapes import PHASES, Phase

Variables = dict[str, int]

STEP_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128)
TRIES = 24
"""For each phase and strategy, which keeps an answer within seconds."""


@dataclass(frozen=True)
class Suggestion:
    config: BucketConfig
    audit: Audit


@dataclass(frozen=True)
class _Option:
    """For one phase. The phases share only the cap."""

    padding: float
    count: int
    variables: Variables


def suggest(target: BucketTarget, config: BucketConfig, cap: int) -> Suggestion | None:
    """Variables if any will do, and otherwise a bucket file. The engine itself confirms either."""
    kept = {name: value for name, value in config.variables.items() if name == PROMPTS_VARIABLE}
    plain = replace(config, variables=kept, bucket_file="")
    for strategy in ("linear", "padding-aware"):
        if found := _confirmed(target, _best(target, replace(plain, strategy=strategy), cap), cap):
            return found
    sound = reference_buckets("buckets")
    best = _best(sound, replace(plain, strategy="linear"), cap)
    if best and isinstance(outcome := sound.ask(best, []), Answers):
        return _confirmed(target, replace(plain, bucket_file=listing_text(outcome.warmed.buckets)), cap)
    return None


def _confirmed(target: BucketTarget, config: BucketConfig | None, cap: int) -> Suggestion | None:
    if config is None or not isinstance(outcome := target.ask(config, []), Answers):
        return None
    result = audit(config, outcome.warmed.buckets)
    return Suggestion(config, result) if is_sound(result) and bucket_count(result) <= cap else None


def _best(target: BucketTarget, config: BucketConfig, cap: int) -> BucketConfig | None:
    options: dict[Phase, list[_Option]] = {phase: [] for phase in PHASES}
    tries = [_tries(config, phase, cap) for phase in PHASES]
    for pair in zip_longest(*tries):
        prompt, decode = (variables or own[0] for variables, own in zip(pair, tries, strict=True))
        outcome = target.ask(replace(config, variables=config.variables | prompt | decode), [])
        for phase, variables in zip(PHASES, pair, strict=True):
            if variables and isinstance(outcome, Answers) and len(buckets := outcome.warmed.buckets[phase]) < cap:
                walk = list(stretches(sure_limits(config), phase, buckets))
                if all(stretch.bucket for stretch in walk):
                    options[phase].append(
                        _Option(mean_share(padding_of(phase, walk).values()), len(buckets), variables)
                    )
    pairs = [(one, other) for one, other in product(*options.values()) if one.count + other.count <= cap]
    if not pairs:
        return None
    one, other = min(pairs, key=lambda pair: (pair[0].padding + pair[1].padding, pair[0].count + pair[1].count))
    return replace(config, variables=config.variables | one.variables | other.variables)


def _tries(config: BucketConfig, phase: Phase, cap: int) -> list[Variables]:
    """The smallest grid, then those that fit the cap and seem to pad least, from every range of sizes."""
    one, other = (dict(_steps(config, name)) for name in DIMENSIONS[phase].values() if name != "PROMPT_BS")
    fitting = [(first, second) for first, second in product(one, other) if first * second < cap]
    frontier: list[tuple[int, int]] = []
    for counts in sorted(fitting, key=lambda counts: (counts[0] * counts[1], _roughness(counts))):
        if not frontier or _roughness(counts) < _roughness(frontier[-1]):
            frontier.append(counts)
    smallest = min(one), min(other)
    return [one[first] | other[second] for first, second in dict.fromkeys([smallest, *frontier[-TRIES:]])]


def _roughness(counts: tuple[int, int]) -> float:
    return sum(1 / count for count in counts)


def _steps(config: BucketConfig, dimension: Dimension) -> Iterator[tuple[int, Variables]]:
    """Settings for a dimension, with the number of steps that each makes."""
    top = ceilings(config)[dimension]
    unit = (config.mamba_chunk or config.block_size) if dimension == "PROMPT_QUERY" else 1
    for count in STEP_COUNTS:
        step = min(top, blocks_for(blocks_for(top, count), unit) * unit)
        # The plugin's linear ranges stop at the last whole step, and only decode blocks may end past their top.
        while config.strategy == "linear" and dimension != "DECODE_BLOCK" and top % step:
            step = min(top, step + unit)
        parts = {"MIN": step, "STEP": step, "MAX": top if config.strategy != "linear" else blocks_for(top, step) * step}
        if dimension == "PROMPT_CTX":
            # In a long model the plugin lowers the last context, so that must be one which is not needed.
            parts |= {"MIN": 0, "MAX": top + step}
        if config.strategy != "linear":
            parts["PAD_PERCENT"] = 0
        yield blocks_for(top, step), {f"VLLM_{dimension}_BUCKET_{part}": value for part, value in parts.items()}
