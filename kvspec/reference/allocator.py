"""Block tables: several cache groups draw on one pool."""

from kvspec.reference.pool import NULL_BLOCK, Pool
from kvspec.reference.prefix_cache import Tables
from kvspec.reference.request import Chunk, Request
from kvspec.reference.rules import Rules
from kvspec.reference.sizing import has_room, slot_columns, state_columns
from kvspec.spec.arithmetic import BlockId, Blocks
from kvspec.spec.layout import GroupLayout, Layout


def real_blocks(table: list[BlockId]) -> tuple[BlockId, ...]:
    return tuple(block for block in table if block != NULL_BLOCK)


class Allocator:
    def __init__(self, layout: Layout, pool: Pool, rules: Rules) -> None:
        self.layout, self.pool, self.rules = layout, pool, rules

    def allocate(self, chunk: Chunk, tables: Tables) -> bool:
        """Extends `tables` for a chunk, in all groups or in none. An admission takes its hits too."""
        hits = [block for table in tables for block in real_blocks(table)] if chunk.admitted else []
        missing = [
            self._missing_columns(group, chunk, table) for group, table in zip(self.layout.groups, tables, strict=True)
        ]
        revived = sum(block in self.pool.free for block in hits)
        if not has_room(sum(map(len, missing)), revived, len(self.pool.free)):
            return False
        for block in hits:
            self.pool.share(block)
        for table, columns in zip(tables, missing, strict=True):
            sent = 0 if chunk.admitted else len(table)
            table += [NULL_BLOCK] * (columns.start - len(table)) + [self.pool.take() for _ in columns]
            chunk.new_blocks.append(table[sent:])
        return True

    def blocks_for_prompt(self, request: Request) -> Blocks:
        """The most that a request holds at once before it has caught up with its known tokens."""
        layout = self.layout
        return sum(
            group.bound(steps=1, chunk=layout.token_budget, drafts=0, lookahead=0, length=len(request.text))
            for group in layout.groups
        )

    def release_behind(self, request: Request) -> None:
        for group, table in zip(self.layout.groups, request.tables, strict=True):
            for column, block in enumerate(table[: self.rules.first_kept_column(group, request.settled)]):
                if block != NULL_BLOCK:
                    self.pool.give_back(block)
                    table[column] = NULL_BLOCK

    def release_all(self, request: Request, aborted: bool = False) -> None:
        for table in request.tables:
            for block in self.rules.blocks_to_return(real_blocks(table), aborted):
                self.pool.give_back(block)
        request.tables = []

    def _missing_columns(self, group: GroupLayout, chunk: Chunk, table: list[BlockId]) -> range:
        end = chunk.start + chunk.count
        if group.kind == "mamba":
            unsure = sum(len(each.drafts) for each in (*chunk.request.in_flight, chunk))
            first, stop = state_columns(group, end, unsure, len(chunk.drafts))
            return range(max(len(table), first), stop)
        ahead = self.rules.lookahead(self.layout, group, chunk.admitted)
        return range(len(table), slot_columns(self.layout, group, end, ahead))
