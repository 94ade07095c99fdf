"""Draws events. The walker and the Hypothesis machines share this vocabulary."""

from random import Random

from kvspec.search.configs import chance, near
from kvspec.spec.arithmetic import Tokens, blocks_for
from kvspec.spec.config import Config
from kvspec.spec.scenario import REPLY, SAMPLED_VOCABULARY, Abort, Add, Prompt, Step


def draw_add(random: Random, config: Config, earlier: list[Add]) -> Add:
    name = f"r{len(earlier) + 1}"
    prompt = _draw_prompt(random, config, earlier, segment=f"text{len(earlier) + 1}")
    room = config.max_model_len - sum(length for _, length in prompt)
    outputs = (1, 2, random.randint(2, 6), random.randint(1, 2 * config.block_size + 4), near(random, min(room, 48)))
    return Add(
        name,
        prompt,
        max_tokens=random.choice(outputs),
        stop_token=random.randint(0, SAMPLED_VOCABULARY - 1) if chance(random, 15) else None,
        priority=_draw_priority(random, earlier) if config.priority else 0,
        tied=config.priority and chance(random, 35),
        salt=random.choice(("x", "y")) if config.prefix_cache and chance(random, 8) else "",
        drafting=_draw_drafting(random, config.drafts),
    )


def draw_step(random: Random, config: Config, latest: Add) -> Step:
    """Often stops about where the latest request's prompt or output ends, if it ran unhindered."""
    chunk = min(config.token_budget, config.long_prefill_threshold or config.token_budget)
    prefill = near(random, blocks_for(latest.prompt_length, chunk))
    return Step(random.choice((1, 1, 1, 2, prefill, prefill, prefill + latest.max_tokens)))


def draw_abort(random: Random, earlier: list[Add]) -> Abort:
    return Abort(random.choice(earlier[::-1]).request)


def _draw_priority(random: Random, earlier: list[Add]) -> int:
    """Priorities matter where they tie, and where they go against the order of arrival."""
    latest = earlier[-1].priority if earlier else 0
    return latest + random.choice((0, -1, -1, 1))


def _draw_length(random: Random, config: Config) -> Tokens:
    block, longest = config.block_size, config.max_model_len - 1
    block_edge = block * random.randint(1, max(1, longest // block))
    spans = (group.span for group in config.groups if group.span)
    edges = (block_edge, block_edge, random.randint(1, longest), 1, longest, config.token_budget, *spans)
    return min(longest, near(random, random.choice(edges)))


def _draw_prompt(random: Random, config: Config, earlier: list[Add], segment: str) -> Prompt:
    length = _draw_length(random, config)
    if not earlier or not config.prefix_cache or chance(random, 30):
        return ((segment, length),)
    other = random.choice(earlier)
    same = other.prompt
    fork = _cut(same, _draw_length(random, config))
    next_turn = (*same, (REPLY, other.max_tokens))
    prompt = random.choice((same, (*fork, (segment, length)), (*next_turn, (segment, length))))
    return _cut(prompt, random.choice((config.max_model_len - 1, length)))


def _cut(prompt: Prompt, length: Tokens) -> Prompt:
    runs = []
    for segment, run in prompt:
        if length > 0:
            runs.append((segment, min(run, length)))
        length -= run
    return tuple(runs)


def _draw_drafting(random: Random, drafts: Tokens) -> tuple[tuple[Tokens, Tokens], ...]:
    rounds = random.randint(0, 3) if drafts else 0
    return tuple(
        (random.choice((drafts, drafts, random.randint(0, drafts))), random.randint(0, drafts)) for _ in range(rounds)
    )
