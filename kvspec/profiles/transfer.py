"""How vLLM's releases load and send."""

from kvspec.harness.outside import targets
from kvspec.profiles.blocks import blocks_to_go
from kvspec.reference.request import Chunk, Request
from kvspec.spec.arithmetic import Blocks, Position, Tokens, blocks_for
from kvspec.spec.layout import Layout
from kvspec.spec.trace import Loading


def load_as_if_at_its_end(end: Position, known: Tokens) -> Position:
    """A load brings the blocks for a step at its end, though after a whole prompt the step starts a token earlier."""
    return end


def what_prefills_still_need(layout: Layout, under_way: list[Request]) -> Blocks:
    """A load leaves free what the loaded requests and the prefills need to reach their first drafts, and its own."""
    ahead = 1 + layout.drafts + layout.lookahead if layout.drafts else 0
    own = sum(blocks_for(ahead, group.block_size) for group in layout.groups if group.kind != "mamba")
    return own + sum(
        blocks_to_go(layout, group, request, len(request.tables[index]) if request.tables else 0, ahead)
        for request in under_way
        for index, group in enumerate(layout.groups)
    )


def zeroes_every_new_block(chunk: Chunk) -> bool:
    """Every new block is zeroed, even while a load writes it."""
    return True


def loaded_blocks_at_once(request: Request, end: Position) -> Position:
    """Loaded blocks are cached as soon as the request is next considered."""
    return end


def up_to_the_first_bad_block(layout: Layout, load: Loading) -> Position:
    """With one cache group, a request goes on from the first block that failed. With several it starts afresh."""
    bad = targets(layout, load, load.good_end)
    return bad[0][1] * layout.block_size if len(layout.groups) == 1 and bad else 0


def frees_at_once(layout: Layout) -> bool:
    """Blocks are freed at once, even under a step in flight that a load might overtake."""
    return False


def idles_during_sends() -> bool:
    """The loop stops when no request is open, though transfers may still hold blocks."""
    return False
