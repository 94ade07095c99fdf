"""The prefix cache: finding the longest hit, and entering what requests have computed."""

from collections.abc import Hashable

from kvspec.reference.caching import Chats, StatesLeft
from kvspec.reference.pool import NULL_BLOCK, Pool
from kvspec.reference.request import Chunk, Request, Reuse, Tables
from kvspec.reference.rules import Rules
from kvspec.spec.arithmetic import BlockId, Column, Position, round_down, tokens_in
from kvspec.spec.layout import Layout


class PrefixCache:
    def __init__(self, layout: Layout, pool: Pool, rules: Rules) -> None:
        self.layout, self.pool, self.rules = layout, pool, rules
        self.planned_states: set[Hashable] = set()
        """Those that entered the cache while the current step was being planned."""
        self.turns: list[Chats] = [{} for _ in layout.groups]

    def look_up(self, request: Request) -> Tables:
        """Finds the last block edge at which every group has all that the next token reads."""
        request.reuse = Reuse()
        if not self.layout.prefix_cache:
            return [[] for _ in self.layout.groups]
        kinds: dict[tuple[bool, str, int], list[int]] = {}
        for index, group in sorted(enumerate(self.layout.groups), key=lambda each: each[1].kind != "full"):
            kinds.setdefault((group.kind == "full", group.kind, group.span), []).append(index)
        first, *others = kinds.values()
        # At least one token is left to compute, for its logits.
        longest = end = self._last_edge(request, first, round_down(request.known - 1, self.layout.block_size))
        # Full attention has every edge before one that it has. Other kinds must be asked until they agree.
        local = [indices for (is_full, *_), indices in kinds.items() if not is_full]
        for indices in others:
            end = self._last_edge(request, indices, end)
        before = None
        while len(local) > 1 and end != before:
            before = end
            for indices in local:
                end = self._last_edge(request, indices, end)
        request.reuse = Reuse(hit=end, fork=longest if longest > end else 0, published=end)
        return [self._table(request, index, end) for index in range(len(self.layout.groups))]

    def is_ready(self, request: Request) -> bool:
        """Whether the Mamba states of its hit may be read in the step that is being planned."""
        hit = request.reuse.hit
        keys = (self._key(request, index, hit) for index in range(len(self.layout.groups)) if hit)
        return self.rules.may_hit_state(not self.planned_states.isdisjoint(keys))

    def publish(self, chunk: Chunk, end: Position) -> None:
        request, block = chunk.request, self.layout.block_size
        end = round_down(min(end, request.known - self.rules.key_overhang(self.layout)), block)
        if not self.layout.prefix_cache or end <= request.reuse.published:
            return
        for index, group in enumerate(self.layout.groups):
            for column in range(request.reuse.published // block, end // block):
                if self.rules.worth_caching(group, chunk, column):
                    self._enter(request, index, column)
        request.reuse.published = end

    def empty(self) -> bool:
        """Only while no block is held."""
        if self.pool.references:
            return False
        for block in list(self.pool.keys):
            self.pool.evict(block)
        self.turns = [{} for _ in self.layout.groups]
        return True

    def part(self, request: Request, index: int, finished: bool) -> None:
        """Called just before a request gives back the blocks of a group."""
        group = self.layout.groups[index]
        if group.kind != "mamba" or not self.layout.prefix_cache:
            return
        if (column := self.rules.parting_state(group, request)) is not None:
            self._enter(request, index, column)
        if finished:
            edges = (request.reuse.hit, request.reuse.fork, request.reuse.last_state)
            turn = StatesLeft(*(self._key(request, index, edge) if edge else None for edge in edges))
            self.turns[index], key = self.rules.superseded_state(
                self.turns[index], turn, self.layout.pool_blocks, self.pool.cached.__contains__
            )
            if (block := self.pool.find(key)) is not None:
                self.pool.cool(block)

    def _enter(self, request: Request, index: int, column: Column) -> None:
        block, end = request.tables[index][column], (column + 1) * self.layout.block_size
        if block == NULL_BLOCK or block in self.pool.keys:
            return
        key = self._key(request, index, end)
        self.pool.publish(block, key)
        if self.layout.groups[index].kind == "mamba":
            self.planned_states.add(key)
            request.reuse.last_state = max(request.reuse.last_state, end)

    def _last_edge(self, request: Request, indices: list[int], limit: Position) -> Position:
        """The last edge up to `limit` that some like groups can all start from."""
        block, group = self.layout.block_size, self.layout.groups[indices[0]]
        spare = tokens_in(self.rules.spare_hits(self.layout, group), block)
        end, edge = limit - spare, limit
        while end > 0 and edge > round_down(group.first_read(end), block):
            if all(self._key(request, index, edge) in self.pool.cached for index in indices):
                edge -= block
            else:
                edge, end = edge - block, edge - block - spare
        return max(0, end)

    def _table(self, request: Request, index: int, end: Position) -> list[BlockId]:
        block = self.layout.block_size
        first = self.layout.groups[index].first_read(end) // block
        edges = range((first + 1) * block, end + 1, block)
        return [NULL_BLOCK] * first + [self.pool.cached[self._key(request, index, edge)][0] for edge in edges]

    def _key(self, request: Request, index: int, end: Position) -> Hashable:
        end += self.rules.key_overhang(self.layout)
        return index, self.rules.cache_key(self.layout, request, end)
