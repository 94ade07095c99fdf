"""Builds a scheduling scenario that produces a given shape, and plays it on the sound reference."""

from collections.abc import Iterator
from itertools import groupby
from typing import Literal

from kvspec.buckets.spec import reach
from kvspec.buckets.spec.config import BucketConfig
from kvspec.buckets.spec.reach import Limits
from kvspec.buckets.spec.runner import batches
from kvspec.buckets.spec.shapes import Blocks, Phase, Shape, Tokens
from kvspec.harness.player import run_scenario
from kvspec.reference.engine import Reference
from kvspec.spec.arithmetic import blocks_for
from kvspec.spec.config import Config
from kvspec.spec.scenario import Add, Event, Scenario, Step
from kvspec.spec.trace import Run

MAX_EFFORT = 400_000
"""Prompt tokens, and ten for each output token. It takes the reference about a second."""

Plan = list[Event]


def witness(config: BucketConfig, phase: Phase, shape: Shape) -> Scenario | Literal["too large", "failed"]:
    limits = reach.sure_limits(config)
    knobs = ("block_size", "max_model_len", "token_budget", "max_running", "pool_blocks", "prefix_cache")
    for plan in _plans(limits, phase, shape):
        if sum(each.prompt_length + 10 * each.max_tokens for each in plan if isinstance(each, Add)) > MAX_EFFORT:
            return "too large"
        try:
            scenario = Scenario(Config(**{knob: getattr(config, knob) for knob in knobs}), tuple(plan))
        except ValueError:
            return "too large"
        run = run_scenario(Reference(), scenario)
        if isinstance(run, Run) and (phase, shape) in batches(limits, run.trace):
            return scenario
    return "failed"


def _plans(limits: Limits, phase: Phase, shape: Shape) -> Iterator[Plan]:
    """The last always works. One before it is quicker to play, and may not."""
    if phase == "prompt" and shape.blocks:
        yield _chunk(limits, reach.least_computed(limits, shape.blocks), shape.query)
    elif phase == "prompt":
        yield _alone("r", [shape.query] + [1] * (shape.sequences - 1))
    elif limits.contiguous:
        yield _late_blocks(limits, shape)
    else:
        tables = _block_tables(limits, shape)
        donor = _donor(limits, tables[0][0] * limits.block)
        yield [*donor, *_prefilled(limits, tables)]
        yield [*donor, *_grown(limits, tables)]


def _add(name: str, shared: Tokens, own: Tokens, output: Tokens = 1) -> Add:
    prompt = tuple((segment, length) for segment, length in (("shared", shared), (name, own)) if length)
    return Add(request=name, prompt=prompt, max_tokens=output)


def _alone(prefix: str, lengths: list[Tokens], output: Tokens = 1) -> Plan:
    return [_add(f"{prefix}{index}", 0, length, output) for index, length in enumerate(lengths)]


def _pieces(total: int, largest: int) -> list[int]:
    return [min(largest, total - done) for done in range(0, total, largest)]


def _donor(limits: Limits, prefix: Tokens) -> Plan:
    return [_add("donor", prefix, 0), Step(times=blocks_for(prefix, limits.budget))] if prefix else []


def _chunk(limits: Limits, start: Tokens, query: Tokens) -> Plan:
    """The prompt's last chunk starts after a cached prefix, or after others took a part of its first step."""
    if limits.prefix_cache and start % limits.block == 0:
        return [*_donor(limits, start), _add("r", start, query)]
    return [*_alone("other", _pieces(-start % limits.budget, limits.longest)), _add("r", 0, start + query)]


def _late_blocks(limits: Limits, shape: Shape) -> Plan:
    """Earlier requests use up the low block ids."""
    counts = _pieces(shape.blocks - 1 - shape.sequences, blocks_for(limits.longest, limits.block))
    lengths = [(count - 1) * limits.block + 1 for count in counts]
    steps = sum(blocks_for(length, limits.budget) for length in lengths)
    return [
        *_alone("earlier", lengths),
        *([Step(times=steps)] if steps else []),
        *_alone("r", [1] * shape.sequences, 2),
    ]


def _block_tables(limits: Limits, shape: Shape) -> list[tuple[Blocks, Blocks]]:
    """For each request, its shared blocks and all its blocks. The first shares the most, and no more than is needed."""
    saved = _pieces(shape.blocks - limits.pool, max(1, reach.shared_blocks(limits, shape.sequences)))
    shared = [*saved[:1], *saved]
    shared += [0] * (shape.sequences - len(shared))
    spare, tables = shape.blocks - sum(shared) - shape.sequences, []
    for prefix in shared:
        more = min(spare, blocks_for(limits.longest, limits.block) - prefix - 1)
        tables.append((prefix, prefix + 1 + more))
        spare -= more
    return tables


def _prefilled(limits: Limits, tables: list[tuple[Blocks, Blocks]]) -> Iterator[Event]:
    """It works if all prompts are done before the first request outgrows its last block."""
    owns = [max(1, (blocks - 1 - shared) * limits.block) for shared, blocks in tables]
    steps = min(limits.block, 2 + sum(owns) // max(1, limits.budget - len(tables)))
    for index, ((shared, _), own) in enumerate(zip(tables, owns, strict=True)):
        prefix = shared * limits.block
        yield _add(f"r{index}", prefix, own, min(steps + 1, limits.longest + 1 - prefix - own))


def _grown(limits: Limits, tables: list[tuple[Blocks, Blocks]]) -> Iterator[Event]:
    """Each starts with one token of its own, at such a time that all reach their last block in the same step."""
    leads = sorted(
        ((max(0, (blocks - 1 - shared) * limits.block - 1), shared) for shared, blocks in tables), reverse=True
    )
    left = leads[0][0]
    for lead, group in groupby(enumerate(leads), lambda each: each[1][0]):
        if lead < left:
            yield Step(times=left - lead)
        left = lead
        yield from (_add(f"r{index}", shared * limits.block, 1, lead + 2) for index, (_, shared) in group)
