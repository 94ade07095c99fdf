"""The integer rules of blocks, windows and chunks."""

from typing import TypeAlias

# To mypy, its two native integers each mix with `int`, but not with each other. Units need just that: `tokens + 1`
# is still Tokens, and Blocks in their place is an error, which names i64 and i32. At run time both are `int`.
MYPY = False
if MYPY:
    from mypy_extensions import i32, i64
else:
    i32 = i64 = int

Tokens: TypeAlias = i64
Blocks: TypeAlias = i32
Position: TypeAlias = Tokens
BlockId: TypeAlias = int
Column: TypeAlias = int
"""An index into a request's block table."""


def blocks_for(tokens: Tokens, block: Tokens) -> Blocks:
    """How many blocks the first `tokens` positions occupy."""
    blocks: int = (tokens + block - 1) // block
    return blocks


def tokens_in(blocks: Blocks, block: Tokens) -> Tokens:
    """How many positions that many blocks hold."""
    count: int = blocks
    return count * block


def round_down(position: Position, unit: Tokens) -> Position:
    """The last multiple of `unit` at or before `position`."""
    return position // unit * unit


def round_up(position: Position, unit: Tokens) -> Position:
    """The first multiple of `unit` at or after `position`."""
    return tokens_in(blocks_for(position, unit), unit)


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


def state_bound(steps: int, drafts: int, block: Tokens) -> Blocks:
    """The most Mamba states that one request holds with `steps` steps unsettled.

    It keeps the last settled state, one for each block edge that those steps cross, and one per draft.
    """
    crossings = max(steps, blocks_for(steps * (1 + drafts), block))
    return 1 + crossings + drafts


def leaves_watermark(taken: Blocks, free: Blocks, watermark: Blocks) -> bool:
    """Whether the reserve is still free once an admission has taken its blocks, in all groups together."""
    return free - taken >= watermark
