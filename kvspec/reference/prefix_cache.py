"""The prefix cache. A block is published only once the step that filled it has settled."""

from collections.abc import Hashable

from kvspec.reference.pool import NULL_BLOCK, Pool
from kvspec.reference.request import Request
from kvspec.reference.rules import Rules
from kvspec.spec.arithmetic import BlockId, Column, Position, round_down
from kvspec.spec.layout import Layout

Tables = list[list[BlockId]]


class PrefixCache:
    def __init__(self, layout: Layout, pool: Pool, rules: Rules) -> None:
        self.layout, self.pool, self.rules = layout, pool, rules

    def longest_hit(self, request: Request) -> tuple[Position, Tables]:
        """The last block edge at which every group has all that the next token reads."""
        if self.layout.prefix_cache:
            block = self.layout.block_size
            # At least one token is left to compute, for its logits.
            for end in range(round_down(len(request.text) - 1, block), 0, -block):
                if (tables := self._tables_at(request, end)) is not None:
                    return end, tables
        return 0, [[] for _ in self.layout.groups]

    def publish(self, request: Request, start: Position, certain_end: Position) -> None:
        """Publishes what a settled step completed, from `start` to the request's settled position."""
        if not self.layout.prefix_cache:
            return
        for index, group in enumerate(self.layout.groups):
            block = group.block_size
            first = start // block
            if group.kind == "mamba":
                # A step saves one state at most: at its last edge, unless that is before its drafts begin.
                first = max((certain_end - 1) // block, request.settled // block - 1)
            for column in range(first, min(request.settled, len(request.text)) // block):
                self.pool.publish(request.tables[index][column], self._key(request, index, column))

    def _tables_at(self, request: Request, end: Position) -> Tables | None:
        tables = []
        for index, group in enumerate(self.layout.groups):
            first = group.first_read(end) // group.block_size
            blocks = []
            for column in reversed(range(first, end // group.block_size)):
                if (block := self.pool.cached.get(self._key(request, index, column))) is None:
                    return None
                blocks.append(block)
            tables.append([NULL_BLOCK] * first + blocks[::-1])
        return tables

    def _key(self, request: Request, index: int, column: Column) -> Hashable:
        end = (column + 1) * self.layout.groups[index].block_size
        return index, self.rules.cache_key(request.text, request.asked.salt, end)
