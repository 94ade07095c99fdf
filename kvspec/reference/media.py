"""The reference's rules for media."""

from collections.abc import Container

from kvspec.harness.media import Item
from kvspec.spec.arithmetic import Position, Tokens
from kvspec.spec.layout import EncoderLayout, Layout


def encoder_room(token_budget: Tokens, largest_item: Tokens) -> Tokens:
    """The encoder's budget and its cache are each a step's tokens, or the largest item if that is more."""
    return max(token_budget, largest_item)


def fits_encoder(encoder: EncoderLayout, wanted: Tokens, spent: Tokens, in_use: Tokens) -> bool:
    """`spent` is the step's encoding so far, and `in_use` the cached output that some request still needs."""
    return spent + wanted <= encoder.budget and in_use + wanted <= encoder.cache_size


def stretch(count: Tokens, rest_of_item: Tokens, budget: Tokens) -> Tokens:
    """An item that must stay whole goes before the threshold and before Mamba alignment. Only the budget binds it."""
    return max(count, rest_of_item) if rest_of_item <= budget else count


def media_reach(layout: Layout) -> Tokens:
    """A chunk needs only the items that it reads."""
    return 0


def keep_whole(layout: Layout, item: Item, start: Position, end: Position, is_known: bool) -> Position | None:
    """A chunk that would end inside an item ends before it."""
    return max(start, item.start) if end < item.end else None


def stop_short(layout: Layout, item: Item, start: Position, end: Position) -> Position:
    """A chunk ends before an item for which the encoder has no room."""
    return max(start, min(end, item.start))


def encodes(item: Item, end: Position) -> bool:
    """Every item within reach is encoded."""
    return True


def uses_ended(passed: int, uses: list[int]) -> list[int]:
    """A request that repeats an item keeps its output for each use."""
    return [passed]


def release_order(in_use: set[int], cached: list[int]) -> list[int]:
    """A request lets go of its items in their order, which is the order in which they are evicted."""
    return sorted(in_use)


def takes_back_encoding() -> bool:
    """What a victim would have encoded in the step leaves the cache with it."""
    return True


def announced_drops(dropped: list[str], cached: Container[str]) -> list[str]:
    """The worker is not told to drop an output that the same step encodes again."""
    return [key for key in dropped if key not in cached]


def keeps_items_in_the_queue() -> bool:
    """A request that is not admitted keeps no encoder output."""
    return False
