"""Configs for buckets, each made from one choice for every trait. A trait lists its plainest choice first."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from kvspec.buckets.reference.engine import BucketReference
from kvspec.buckets.spec.config import PROMPTS_VARIABLE, STRATEGIES, BucketConfig
from kvspec.buckets.spec.listing import listing_text
from kvspec.buckets.spec.scenario import BucketScenario
from kvspec.generate.chance import chance
from kvspec.spec.arithmetic import blocks_for, round_up
from kvspec.spec.features import Features

TRAITS: dict[str, tuple[Any, ...]] = {
    "ranges": ("default", "decode-blocks", "fine", "coarse", "limits", "large-blocks"),
    "mamba_chunk": (0, 256, 128),
    "prompts": (1, 2, 4, 3),
    "attention": ("gathered", "prefix-cache", "contiguous"),
    "length_past_blocks": (0, -24, 2, 1, -1),
    "budget_past_blocks": (0, 100),
    "pool": ("roomy", "exact", "half", "two-requests", "one-request"),
    "seats": (8, 4, 2, 1, 16, 32, 64, 256, 3, 6, 12, 33),
    "length_in_blocks": (16, 8, 4, 2, 1, 12, 3, 32, 64, 80, 256),
    "budget_in_blocks": (4, 2, 1, 8, 3, 16, 64),
    "block_size": (128, 256),
}
"""In the order of shrinking."""

_FEATURE_OF = {"ranges": "variables", "mamba_chunk": "mamba", "prompts": "prompt-batches"}
SOURCES = (*STRATEGIES, "bucket-file")


@dataclass(frozen=True)
class Draw:
    source: str
    """A strategy or the bucket file. It is not shrunk, since each is code of its own."""
    choices: dict[str, Any]
    needs_proof: bool = True
    """Z3 is to confirm that no shape is uncovered. Shrinking looks only for failures, so it does without."""

    def as_stored(self) -> tuple[str, dict[str, Any], dict[str, list[dict[str, Any]]]]:
        return BucketScenario(self.config).as_stored()

    def simpler(self, trait: str) -> Iterator["Draw"]:
        options = TRAITS[trait]
        for choice in options[: options.index(self.choices[trait])]:
            yield replace(self, choices=self.choices | {trait: choice})

    @property
    def config(self) -> BucketConfig:
        traits = self.choices
        block, chunk, seats = traits["block_size"], traits["mamba_chunk"], traits["seats"]
        length = max(block, chunk, traits["length_in_blocks"] * block + traits["length_past_blocks"])
        budget = max(seats, traits["budget_in_blocks"] * block + traits["budget_past_blocks"])
        each = blocks_for(length, block)
        pools = {"roomy": max(1024, 2 * seats * each), "exact": seats * each, "half": seats * each // 2}
        config = BucketConfig(
            strategy=next((name for name in STRATEGIES if name == self.source), "exponential"),
            block_size=block,
            max_model_len=length,
            token_budget=round_up(budget, chunk or 1),
            max_running=seats,
            pool_blocks=1 + max(each, (pools | {"two-requests": 2 * each}).get(traits["pool"], each)),
            prefix_cache=traits["attention"] == "prefix-cache",
            contiguous=traits["attention"] == "contiguous",
            mamba_chunk=chunk,
            variables={PROMPTS_VARIABLE: prompts} if (prompts := min(seats, traits["prompts"])) > 1 else {},
        )
        if self.source == "bucket-file":
            return replace(config, bucket_file=listing_text(BucketReference().warm_up(config)[0].buckets))
        if self.source == "exponential":
            return config
        return replace(config, variables=config.variables | _variables(traits["ranges"], config))


def _variables(ranges: str, config: BucketConfig) -> dict[str, int]:
    """None of these asks for a gap, or for a bucket past a limit that the user knows before start-up."""
    most_blocks = max(config.pool_blocks, config.max_running * config.blocks_per_request)
    sets = {
        "decode-blocks": {"DECODE_BLOCK_BUCKET_MAX": 2 * most_blocks},
        "large-blocks": {"DECODE_BLOCK_BUCKET_MIN": 256, "DECODE_BLOCK_BUCKET_MAX": 256 * blocks_for(most_blocks, 128)},
        "fine": {"DECODE_BS_BUCKET_STEP": 1, "PROMPT_CTX_BUCKET_STEP": 1},
        "coarse": {"DECODE_BS_BUCKET_MIN": config.max_running, "DECODE_BS_BUCKET_STEP": config.max_running},
        "limits": {"PROMPT_QUERY_BUCKET_PAD_PERCENT": 50, "DECODE_BLOCK_BUCKET_PAD_MAX": 2 * config.block_size},
    }
    return {f"VLLM_{name}": value for name, value in sets.get(ranges, {}).items()}


def draw(random: Random, sources: list[str], features: Features) -> Draw:
    choices = {}
    for trait, options in TRAITS.items():
        if trait == "attention":
            choices[trait] = random.choice([options[0], *(each for each in options if each in features)])
        elif trait in _FEATURE_OF:
            is_drawn = _FEATURE_OF[trait] in features and chance(random, 40)
            choices[trait] = random.choice(options) if is_drawn else options[0]
        else:
            choices[trait] = options[0] if chance(random, 25) else random.choice(options)
    return Draw(random.choice(sources), choices)
