"""Looks for settings that cover every shape with few buckets and little padding."""

from dataclasses import dataclass, replace
from itertools import product, zip_longest

from kvspec.buckets.search.audit import Audit, audit, bucket_count, is_sound, mean_padding
from kvspec.buckets.search.spacings import Variables, spacings
from kvspec.buckets.search.targets import BucketTarget, reference_buckets
from kvspec.buckets.spec.config import PROMPTS_VARIABLE, BucketConfig
from kvspec.buckets.spec.engine import Answers
from kvspec.buckets.spec.listing import listing_text
from kvspec.buckets.spec.lookup import stretches
from kvspec.buckets.spec.padding import mean_share, padding_of
from kvspec.buckets.spec.reach import sure_limits
from kvspec.buckets.spec.shapes import PHASES, Phase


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


def suggest(target: BucketTarget, config: BucketConfig, cap: int) -> list[Suggestion]:
    """The best with variables alone and the best with a bucket file, where found. The engine itself confirms each."""
    kept = {name: value for name, value in config.variables.items() if name == PROMPTS_VARIABLE}
    plain, sound = replace(config, variables=kept, bucket_file=""), reference_buckets("buckets")
    bases = [replace(plain, strategy="padding-aware"), replace(plain, strategy="linear")]
    with_variables = [_confirmed(target, _best(target, base, cap), cap) for base in bases]
    listed = next(filter(None, (_best(sound, base, cap) for base in bases)), None)
    outcome = listed and sound.ask(listed, [])
    file = replace(plain, bucket_file=listing_text(outcome.warmed.buckets)) if isinstance(outcome, Answers) else None
    best = min(filter(None, with_variables), key=lambda each: mean_padding(each.audit), default=None)
    return list(filter(None, [best, _confirmed(target, file, cap)]))


def _confirmed(target: BucketTarget, config: BucketConfig | None, cap: int) -> Suggestion | None:
    if config is None or not isinstance(outcome := target.ask(config, []), Answers):
        return None
    result = audit(config, outcome.warmed.buckets)
    return Suggestion(config, result) if is_sound(result) and bucket_count(result) <= cap else None


def _best(target: BucketTarget, config: BucketConfig, cap: int) -> BucketConfig | None:
    options: dict[Phase, list[_Option]] = {phase: [] for phase in PHASES}
    tries = [spacings(config, phase, cap) for phase in PHASES]
    for pair in zip_longest(*tries):
        prompt, decode = (variables or own[0] for variables, own in zip(pair, tries, strict=True))
        outcome = target.ask(replace(config, variables=config.variables | prompt | decode), [])
        for phase, variables in zip(PHASES, pair, strict=True):
            if variables and isinstance(outcome, Answers) and len(buckets := outcome.warmed.buckets[phase]) < cap:
                walk = stretches(sure_limits(config), phase, buckets)
                if all(stretch.bucket for stretch in walk):
                    padding = mean_share(padding_of(phase, walk).values())
                    options[phase].append(_Option(padding, len(buckets), variables))
    pairs = [(one, other) for one, other in product(*options.values()) if one.count + other.count <= cap]
    if not pairs:
        return None
    one, other = min(pairs, key=lambda pair: (pair[0].padding + pair[1].padding, pair[0].count + pair[1].count))
    return replace(config, variables=config.variables | one.variables | other.variables)
