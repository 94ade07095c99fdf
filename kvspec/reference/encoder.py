"""The encoder cache: which outputs the worker has, and who still needs them."""

from kvspec.harness.media import Item, items_read
from kvspec.reference.media import fits_encoder
from kvspec.reference.request import Chunk, Request
from kvspec.reference.rules import Rules
from kvspec.spec.arithmetic import Position, Tokens
from kvspec.spec.layout import Layout


class EncoderCache:
    def __init__(self, layout: Layout, rules: Rules) -> None:
        self.layout, self.rules = layout, rules
        self.sizes: dict[str, Tokens] = {}
        self.users: dict[str, set[tuple[str, int]]] = {}
        """For each output, the requests that need it, each with the index of its item."""
        self.in_use: dict[str, set[int]] = {}
        """The same by request."""
        self.unused: list[str] = []
        """These stay until their room is wanted, and then go in this order."""
        self.dropped: list[str] = []
        self.used_once: list[str] = []
        """What the last step encoded for cross-attention."""

    def cut(self, request: Request, start: Position, count: Tokens, spent: Tokens) -> tuple[Tokens, list[int]]:
        """How much of a chunk can have its media, and the items to encode for that. `spent` is the step's so far."""
        encoder, end, rules = self.layout.encoder, start + count, self.rules
        if encoder is None or count <= 0:
            return count, []
        if encoder.cross:
            fits = start > 0 or fits_encoder(encoder, encoder.largest_item, spent, 0)
            return (count, items_read(request.items, True, start, end)) if fits else (0, [])
        new: dict[str, int] = {}
        for index in items_read(request.items, False, start, end + rules.media_reach(self.layout)):
            item = request.items[index]
            is_known = item.key in new or item.key in self.sizes
            if encoder.whole_items and (stop := rules.keep_whole(self.layout, item, start, end, is_known)) is not None:
                return stop - start, [*new.values()]
            wanted = item.length + sum(request.items[each].length for each in new.values())
            if item.key in self.sizes:
                self._use(item, request, index)
            elif item.key not in new:
                if not fits_encoder(encoder, wanted, spent, self._in_use()):
                    return rules.stop_short(self.layout, item, start, end) - start, [*new.values()]
                while wanted + sum(self.sizes.values()) > encoder.cache_size:
                    self._drop(self.unused.pop(0))
                new |= {item.key: index} if rules.encodes(item, end) else {}
        return end - start, [*new.values()]

    def enter(self, chunk: Chunk) -> None:
        request, is_cross = chunk.request, self.layout.encoder and self.layout.encoder.cross
        keys = {request.items[index].key for index in chunk.items if not is_cross}
        reached = items_read(request.items, False, chunk.start, chunk.end + self.rules.media_reach(self.layout))
        for index in (*chunk.items, *reached):
            if (item := request.items[index]).key in keys:
                self.sizes[item.key] = item.length
                self._use(item, request, index)

    def take_back(self, chunk: Chunk) -> bool:
        """Forgets what a victim's chunk would have encoded. That cannot be done once another request counts on it."""
        name = chunk.request.name
        keys = [key for index in chunk.items if (key := chunk.request.items[index].key) in self.sizes]
        if any(user != name for key in keys for user, _ in self.users[key]):
            return False
        for key in keys:
            self._drop(key)
        return True

    def release(self, request: Request, position: Position | None = None) -> None:
        """The request no longer needs the items that end by `position`, or any at all."""
        in_use = self.in_use.pop(request.name, set())
        cached = [index for index, item in enumerate(request.items) if item.key in self.sizes]
        for index in self.rules.release_order(in_use, cached):
            item = request.items[index]
            if position is not None and item.end > position:
                continue
            in_use.discard(index)
            if self.users.get(item.key):
                uses = [each for each, other in enumerate(request.items) if other.key == item.key]
                self.users[item.key] -= {(request.name, each) for each in self.rules.uses_ended(index, uses)}
                self.unused += [item.key] * (not self.users[item.key])
        if in_use:
            self.in_use[request.name] = in_use

    def announce(self, chunks: list[Chunk]) -> list[str]:
        """What the worker is to drop before it runs these chunks."""
        dropped, self.dropped = self.rules.announced_drops(self.dropped, self.sizes) + self.used_once, []
        if self.layout.encoder and self.layout.encoder.cross:
            self.used_once = [chunk.request.items[index].key for chunk in chunks for index in chunk.items]
        return dropped

    def _use(self, item: Item, request: Request, index: int) -> None:
        if item.key in self.unused:
            self.unused.remove(item.key)
        self.users.setdefault(item.key, set()).add((request.name, index))
        self.in_use.setdefault(request.name, set()).add(index)

    def _in_use(self) -> Tokens:
        return sum(size for key, size in self.sizes.items() if self.users[key])

    def _drop(self, key: str) -> None:
        del self.sizes[key], self.users[key]
        self.dropped.append(key)
