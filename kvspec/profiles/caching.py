"""What vLLM's releases put into the prefix cache, and take from it."""

from collections.abc import Callable, Hashable

from kvspec.profiles.startup import uses_eagle
from kvspec.reference.caching import Chats, StatesLeft, cache_key, prefix_key
from kvspec.reference.request import Chunk, Request
from kvspec.spec.arithmetic import Blocks, Column, Position, Tokens, round_down
from kvspec.spec.layout import GroupLayout, Layout

_CONTINUED = "continued"


def adapter_passes_for_salt(layout: Layout, request: Request, end: Position) -> Hashable:
    """In a first block without media, an adapter's name and a salt enter the key alike."""
    if end > layout.block_size or any(item.start < end for item in request.items):
        return cache_key(layout, request, end)
    return tuple(filter(None, (request.asked.adapter, request.asked.salt))), prefix_key(request, end)


def next_token_under_eagle(layout: Layout) -> Tokens:
    """Under EAGLE a key covers the token after its block too, because the drafter's KV depends on it."""
    return int(uses_eagle(layout))


def one_block_under_eagle(layout: Layout, group: GroupLayout) -> Blocks:
    """Under EAGLE each kind of attention leaves out the last block that it finds, and chunked-local attention dies."""
    if uses_eagle(layout) and group.kind == "chunked-local":
        raise AssertionError("EAGLE cannot look up a chunked-local group")
    return int(uses_eagle(layout) and group.kind != "mamba")


def any_cached_state(is_planned_in_this_step: bool) -> bool:
    """A request may start from a Mamba state that the same step has yet to compute."""
    return True


def known_tokens_at_once(chunk: Chunk) -> Position:
    """A chunk's known tokens are cached as soon as it is planned."""
    return chunk.end


def settled_tokens_only_with_overlap(layout: Layout, request: Request) -> Position:
    """A settled step's tokens are cached then only if steps overlap, and otherwise with the request's next chunk."""
    return request.settled if layout.steps_in_flight > 1 else 0


def caches_every_block(group: GroupLayout, chunk: Chunk, column: Column) -> bool:
    """Every block is cached, and a Mamba state as its block's last, wherever its step ended."""
    return True


def where_requests_resume(group: GroupLayout, chunk: Chunk, column: Column) -> bool:
    """Window blocks and Mamba states are cached only for a start at the prompt's end, or where prompts fork."""
    if group.kind not in ("window", "mamba"):
        return True
    request, block = chunk.request, group.block_size
    edges = (round_down(position, block) for position in (request.prompt - 1, request.prompt, request.reuse.fork))
    return any(group.first_read(edge) // block <= column < edge // block for edge in edges)


def last_decoded_state(group: GroupLayout, request: Request) -> Column | None:
    """A request that leaves caches the Mamba state at the last block edge of its output."""
    column = request.settled // group.block_size - 1
    return column if column >= request.prompt // group.block_size else None


def uncached_blocks_first(is_cached: bool) -> bool:
    """Blocks with nothing cached are taken first, the most recently freed before the others."""
    return is_cached


def evicts_state_of_two_turns_back(
    turns: Chats, turn: StatesLeft, capacity: Blocks, is_cached: Callable[[Hashable], bool]
) -> tuple[Chats, Hashable | None]:
    """When a chat finishes a turn, its Mamba state of two turns back is evicted early, unless the chat forked there."""
    # A chat's newest state maps to the one that its turn started from, and that one to _CONTINUED.
    chats = {state: before for state, before in turns.items() if state != turn.fork}
    if turn.last in (None, turn.hit, turn.fork):
        return chats, None
    superseded = None
    if chats.get(turn.hit, _CONTINUED) == _CONTINUED:
        chats.pop(turn.hit, None)
        chats[turn.last] = None
    else:
        before, chats[turn.hit], chats[turn.last] = chats[turn.hit], _CONTINUED, turn.hit
        superseded = before if chats.pop(before, None) else None
    if len(chats) > capacity:
        chats = {state: before for state, before in chats.items() if is_cached(state)}
    return chats, superseded
