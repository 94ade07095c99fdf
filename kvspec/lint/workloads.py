"""Requests that are cut to one launch's sizes, since a short random search would seldom come upon them.

The tests hold these to the catalogue: they must bring about each fault that has a witness, with no search.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from random import Random

from kvspec.generate.walker import draw_scenario
from kvspec.proofs.deployment import enough_blocks
from kvspec.spec.arithmetic import Tokens, blocks_for
from kvspec.spec.config import Config
from kvspec.spec.engine import Backend
from kvspec.spec.features import features_of
from kvspec.spec.layout import Layout
from kvspec.spec.scenario import Add, Event, Scenario, Step
from kvspec.spec.trace import NotStarted, Scheduled

Events = tuple[Event, ...]

LONGEST_OUTPUT: Tokens = 24
MOST_REQUESTS = 64
MOST_CHUNKS = 1200
"""A prompt that would take more steps than this is not played."""
SEARCHED_TOKENS: Tokens = 2**17
"""No scenario of the search holds more, so a larger pool would only take longer to build."""


def longest_request(layout: Layout) -> Events:
    """It ends in a few steps of output, since drafts and steps in flight need blocks of their own."""
    if layout.max_model_len > MOST_CHUNKS * chunk_of(layout):
        return ()
    return tuple(_requests(layout, [layout.longest_prompt], output=2 + 2 * layout.drafts))


def on_the_edges(layout: Layout) -> Iterator[Events]:
    block, longest, drafts = layout.block_size, layout.longest_prompt, layout.drafts

    # A prompt that ends with its block, and two that share all but their last token and arrive together.
    yield tuple(_requests(layout, [2 * block]))
    [first] = _requests(layout, [2 * block + 1])
    yield first, replace(first, request="r2")

    # Drafts that are all rejected, while a window or a chunk lets go of its first block.
    for group in {group for group in layout.groups if group.kind in ("window", "chunked-local") and drafts}:
        edge = group.span + block if group.kind == "window" else group.span
        [request] = _requests(layout, [max(1, edge - 2 * drafts - 4)], output=4 * drafts + 8)
        yield (replace(request, drafting=((drafts, 0),)),)

    # Full-length prompts that would fit a step alone, of which the last finds the budget nearly used up.
    count, rest = layout.token_budget // longest, layout.token_budget % longest
    if 0 < count < min(layout.max_running, MOST_REQUESTS):
        yield tuple(_requests(layout, [rest + 1, *[longest] * count]))


def with_media(layout: Layout, largest: Tokens) -> Iterator[Events]:
    def request(name: str, text: Tokens, *items: Tokens) -> Add:
        media = tuple((f"item{n}-{name}", size) for n, size in enumerate(items))
        return Add(name, ((f"text-{name}", text), *media, ("end", 1)), media=tuple(dict(media)))

    room = layout.longest_prompt - 2
    if room < 2:
        return
    # The largest items, side by side and in a row.
    yield request("r1", 1, min(largest, room)), request("r2", 1, min(largest, room))
    yield (request("r1", 1, *[min(largest, room // 2)] * 2),)

    # A step that ends within the second of two items. Other requests fill it, where one prompt cannot.
    size = max(1, min(largest, chunk_of(layout) // 2, room // 4))
    lead, most = max(0, chunk_of(layout) - size - size // 2 - 1), max(1, room - 2 * size)
    count, text = lead // most, lead % most
    if count < MOST_REQUESTS:
        yield *_requests(layout, [most] * count), request("last", text + 1, size, size)


def more_than_fits(layout: Layout, config: Config, backend: Backend) -> Iterator[Events]:
    """Full-length prompts. Under the priority policy also urgent ones, in whose last step the pool runs out.

    What is preempted then has just been given a chunk, and resumes before its blocks go to another.
    """
    chunk, longest = chunk_of(layout), layout.longest_prompt
    growing = sum(group.kind == "full" for group in layout.groups)
    room = int(layout.pool_blocks - len(layout.reserved)) * layout.block_size // max(1, growing)
    count = max(2, room // longest + 1)
    if config.pool < layout.pool_blocks or count > MOST_REQUESTS or room > MOST_CHUNKS * chunk:
        return
    yield tuple(replace(each, tied=config.priority) for each in _requests(layout, [longest] * count))

    def urgent(head_start: int, lengths: list[Tokens]) -> Events:
        first, *later = _requests(layout, [longest, *lengths], output=1)
        # The long-prefill threshold may spare a request that is alone.
        company = replace(first, request="company", prompt=(("short", 1),), max_tokens=head_start, priority=2)
        return replace(first, priority=1), company, Step(head_start), *later

    # The head start decides whose chunk does not fit.
    side_by_side = config.priority and chunk < layout.token_budget
    for head_start in range(1, min(count, 4) + 1) if side_by_side else ():
        fitting = max(1, room - (head_start + 1) * chunk)
        run = backend.run(Scenario(config, urgent(head_start, [fitting] * (count - 1))))
        steps = [] if isinstance(run, NotStarted) else [each for each in run.trace if isinstance(each, Scheduled)]
        before = [work for step in takewhile(lambda step: not step.preempted, steps) for work in step.work]
        *others, last = (sum(work.count for work in before if work.request == f"r{n + 1}") for n in range(1, count))
        yield from (urgent(head_start, [*(each + chunk for each in others), last + rest]) for rest in (chunk, 1))


def drawn(layout: Layout, config: Config, random: Random) -> Iterator[Events]:
    """Requests reach a little past one of the config's edges. Longer ones would only repeat its steps."""
    chunk, block = chunk_of(layout), layout.block_size
    features = features_of(Scenario(config, ())) | {"abort"}
    edges = [block, block, 3 * block, 2 * chunk, *{group.span + chunk for group in config.groups if group.span}]
    edges += [2 * config.media_size] * bool(config.media_size)
    if layout.pool_blocks < enough_blocks(layout) + blocks_for(SEARCHED_TOKENS // 8, block):
        edges.append(SEARCHED_TOKENS // 10)
    while True:
        length = min(config.max_model_len, random.choice(edges) + 2 * block, max(64 * chunk, 2 * block))
        yield tuple(map(_brief, draw_scenario(random, replace(config, max_model_len=length), features).events))


def _requests(layout: Layout, lengths: list[Tokens], output: Tokens = 2) -> list[Add]:
    """Each prompt leaves room for the output."""
    output = 1 if layout.pooling else min(output, layout.longest_prompt)
    media = ("item1",) if layout.encoder and layout.encoder.cross else ()
    return [
        Add(f"r{n}", ((f"text{n}", min(length, layout.longest_prompt + 1 - output)),), output, media=media)
        for n, length in enumerate(lengths, 1)
    ]


def chunk_of(layout: Layout) -> Tokens:
    return min(layout.token_budget, layout.long_prefill_threshold or layout.token_budget)


def _brief(event: Event) -> Event:
    return replace(event, max_tokens=min(event.max_tokens, LONGEST_OUTPUT)) if isinstance(event, Add) else event
