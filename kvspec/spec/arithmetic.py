"""The integer rules of blocks, windows and chunks."""

from typing import TypeAlias

Tokens: TypeAlias = int
Position: TypeAlias = int
Blocks: TypeAlias = int
BlockId: TypeAlias = int
Column: TypeAlias = int
"""An index into a request's block table."""


def blocks_for(tokens: Tokens, block: Tokens) -> Blocks:
    """How many blocks the first `tokens` positions occupy."""
    return (tokens + block - 1) // block


def round_down(position: Position, unit: Tokens) -> Position:
    """The last multiple of `unit` at or before `position`."""
    return position // unit * unit


def window_start(position: Position, window: Tokens) -> Position:
    """The first position that a token attends to under a sliding window, which counts the token itself."""
    return max(0, position - window + 1)


def state_column(computed: Tokens, block: Tokens) -> Column:
    """Where the Mamba state after `computed` tokens is kept."""
    return (computed - 1) // block


def window_bound(window: Tokens, ahead: Tokens, block: Tokens) -> Blocks:
    """The most blocks that one request holds in a sliding-window group.

    `ahead` counts the slots from its first unsettled token on: tokens in flight, then the drafter's.
    """
    # At worst the window starts on the last slot of a block.
    return 1 + blocks_for(window - 2 + ahead, block)


def chunk_bound(chunk: Tokens, offset: Tokens, ahead: Tokens, block: Tokens) -> Blocks:
    """The most blocks that one request holds in a chunked-local group.

    `offset` is how far into a block a chunk can start: 0 if chunks are whole blocks.
    """
    return blocks_for(offset + chunk - 1 + ahead, block)


def state_bound(steps: int, drafts: Tokens, block: Tokens) -> Blocks:
    """The most Mamba states that one request holds with `steps` steps unsettled.

    It keeps the last settled state, one for each block edge that those steps cross, and one per draft.
    """
    crossings = max(steps, blocks_for(steps * (1 + drafts), block))
    return 1 + crossings + drafts


def leaves_watermark(taken: Blocks, free: Blocks, watermark: Blocks) -> bool:
    """Whether the reserve is still free once an admission has taken its blocks, in all groups together."""
    return free - taken >= watermark
