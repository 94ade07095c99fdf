"""Draws configs, favouring the edges: limits near the block size, and pools near the smallest."""

from dataclasses import replace
from random import Random

from kvspec.spec.arithmetic import Blocks, Tokens, blocks_for
from kvspec.spec.config import Config, Drafter, Group
from kvspec.spec.features import Features

DRAFTERS: tuple[Drafter, ...] = ("ngram", "eagle", "draft-model")


def chance(random: Random, percent: int) -> bool:
    # Hypothesis prefers small draws, so the rare case takes the large ones.
    return random.randint(0, 99) >= 100 - percent


def near(random: Random, edge: int) -> int:
    return max(1, edge + random.choice((0, 1, -1, 0, 2)))


def draw_features(random: Random, allowed: Features) -> Features:
    """Bugs hide where features meet, and crowds of features mask each other, so the density varies too."""
    density = random.randint(15, 70)
    return frozenset(name for name in sorted(allowed) if chance(random, density))


def draw_config(random: Random, features: Features) -> Config:
    # Mamba kernels work on multiples of 16 tokens.
    block = random.choice((16, 16, 32) if "mamba" in features else (16, 16, 16, 8, 32, 1))
    unit = max(block, 4)
    length = max(2, unit * random.randint(2, 10) + random.choice((0, 0, 1, -1, unit // 2)))
    speculates = "spec-decode" in features
    drafts = random.choice((2, 1, 3, 4)) if speculates else 0
    chunked = not chance(random, 10)
    budget = _draw_limit(random, unit, drafts, length) if chunked else length + random.choice((0, 1, length))
    config = Config(
        groups=_draw_groups(random, features, unit, length),
        block_size=block,
        max_model_len=length,
        token_budget=budget,
        max_running=min(budget, random.choice((4, 2, 3, 8, 1))),
        chunked_prefill=chunked,
        long_prefill_threshold=min(length, _draw_limit(random, unit, drafts, length)) * chance(random, 30),
        reserve_full_prompt=chance(random, 30),
        prefix_cache="prefix-cache" in features,
        priority="priority" in features,
        async_steps="async" in features,
        drafter=random.choice(DRAFTERS) if speculates else "none",
        drafts=drafts,
    )
    one = blocks_for_one_request(config)
    pool = random.choice((3 * one + 2, one + 1, one + random.randint(0, 3), one + random.randint(1, one + 1)))
    if chance(random, 5):
        return replace(config, pool_override=random.choice((pool, random.randint(1, pool))))
    return replace(config, pool_blocks=pool)


def blocks_for_one_request(config: Config) -> Blocks:
    """Roughly the smallest pool that an engine will accept. It only aims the search; nothing is judged by it."""
    block, length = config.block_size, config.max_model_len
    in_flight = config.token_budget * (1 + config.async_steps)
    by_kind = {"full": blocks_for(length, block), "mamba": 1 + config.prefix_cache + config.drafts}
    return sum(
        by_kind.get(group.kind)
        or blocks_for(min(group.span + in_flight, length), block) + (group.kind == "window")
        for group in config.groups
    )


def _draw_limit(random: Random, unit: Tokens, drafts: Tokens, length: Tokens) -> Tokens:
    """A limit on the tokens of a step, near one of the sizes that it has to cover."""
    edges = (length, unit, unit, unit * random.randint(2, 4), max(drafts, 2), random.randint(1, 2 * length))
    return near(random, random.choice(edges))


def _draw_groups(random: Random, features: Features, unit: Tokens, length: Tokens) -> tuple[Group, ...]:
    groups = []
    if "window" in features:
        span = random.choice((near(random, unit), near(random, 2 * unit), random.randint(2, length)))
        groups.append(Group("window", max(2, span)))
    if "chunked-local" in features:
        groups.append(Group("chunked-local", unit * random.randint(1, 3)))
    if "mamba" in features:
        groups.append(Group("mamba"))
    if not groups or not chance(random, 15 if "mamba" in features else 45):
        # Real hybrids often have several local layers for each full one, which makes several groups of a kind.
        return (Group("full"), *groups, *(groups[:1] if chance(random, 20) else ()))
    return tuple(groups)
