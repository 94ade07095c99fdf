"""How vLLM's releases schedule media."""

from collections.abc import Container

from kvspec.harness.media import Item
from kvspec.profiles.startup import uses_eagle
from kvspec.spec.arithmetic import Position, Tokens
from kvspec.spec.layout import Layout


def never_stretched_for_an_item(count: Tokens, rest_of_item: Tokens, budget: Tokens) -> Tokens:
    """A chunk is not lengthened for an item that must stay whole."""
    return count


def next_token_for_eagle(layout: Layout) -> Tokens:
    """EAGLE reads one token past a chunk, so an item that starts there is within reach."""
    return int(uses_eagle(layout))


def before_reach_of_item(layout: Layout, item: Item, start: Position, end: Position) -> Position:
    """A chunk ends before it comes within reach of an item for which the encoder has no room."""
    return max(start, item.start - next_token_for_eagle(layout))


def unfinished_item_out_of_reach(
    layout: Layout, item: Item, start: Position, end: Position, is_known: bool
) -> Position | None:
    """A chunk that would not finish an item ends before it comes within reach, even inside the item before."""
    return before_reach_of_item(layout, item, start, end) if end < item.end else None


def only_new_items_stay_whole(
    layout: Layout, item: Item, start: Position, end: Position, is_known: bool
) -> Position | None:
    """An item stays whole only if it is not cached and the chunk starts before it."""
    return None if is_known or start >= item.start else unfinished_item_out_of_reach(layout, item, start, end, is_known)


def encodes_only_if_read(item: Item, end: Position) -> bool:
    """Room is made for every item within reach, but only those that the chunk reads are encoded."""
    return item.start < end


def first_use_ends_all(passed: int, uses: list[int]) -> list[int]:
    """A request that repeats an item lets go of its output once it has passed any use."""
    return uses


def as_a_set_of_those_in_use(in_use: set[int], cached: list[int]) -> list[int]:
    """A request lets go of its items in the order of a Python set of their indices."""
    return [*in_use]


def as_a_set_of_those_cached(in_use: set[int], cached: list[int]) -> list[int]:
    """A request lets go of whichever of its items are cached, in the order of a Python set of their indices."""
    return [*set(cached)]


def victims_encoding_stays() -> bool:
    """What a victim would have encoded in the step stays in the cache, though it is never encoded."""
    return False


def announces_every_eviction(dropped: list[str], cached: Container[str]) -> list[str]:
    """The worker is told of every output that was evicted."""
    return dropped


def items_kept_without_a_token() -> bool:
    """A request that lacks room for its first token keeps the cached outputs that it has found."""
    return True
