"""Block tables: several cache groups draw on one pool."""

from kvspec.reference.pool import NULL_BLOCK, Pool
from kvspec.reference.prefix_cache import PrefixCache
from kvspec.reference.request import Chunk, Request, Tables
from kvspec.reference.rules import Rules
from kvspec.reference.sizing import has_room, slot_columns
from kvspec.spec.arithmetic import BlockId, Blocks
from kvspec.spec.layout import GroupLayout, Layout


def real_blocks(table: list[BlockId]) -> tuple[BlockId, ...]:
    return tuple(block for block in table if block != NULL_BLOCK)


class Allocator:
    def __init__(self, layout: Layout, rules: Rules) -> None:
        self.layout, self.rules = layout, rules
        self.pool = Pool(layout.pool_blocks, rules.stays_warm)
        self.cache = PrefixCache(layout, self.pool, rules)

    def allocate(self, chunk: Chunk, tables: Tables) -> bool:
        """Extends `tables` for a chunk, in all groups or in none. An admission takes its hits too."""
        growth = [self._growth(group, chunk, table) for group, table in zip(self.layout.groups, tables, strict=True)]
        new = sum(len(missing) - len(moved) for missing, moved in growth)
        if not has_room(new, self._revived(tables) if chunk.admitted else 0, self.pool.free):
            return False
        for table in tables if chunk.admitted else ():
            for block in real_blocks(table):
                self.pool.share(block)
        for table, (missing, moved) in zip(tables, growth, strict=True):
            sent = 0 if chunk.admitted else len(table)
            table += [NULL_BLOCK] * (missing.start - len(table))
            for column in moved:
                table.append(table[column])
                table[column] = NULL_BLOCK
            table += [self.pool.take() for _ in missing[len(moved) :]]
            chunk.new_blocks.append(table[sent:])
        chunk.request.tables = tables
        self.rules.assertions(self.layout, chunk)
        self.cache.publish(chunk, self.rules.published_when_planned(chunk))
        return True

    def prompt_fits(self, request: Request, hits: Tables, alone: bool) -> bool:
        new = sum(
            self.rules.blocks_for_prompt(self.layout, group, request.known, request.reuse.hit, alone)
            for group in self.layout.groups
        )
        return has_room(new, self._revived(hits), self.pool.free)

    def release_behind(self, request: Request) -> None:
        for group, table in zip(self.layout.groups, request.tables, strict=True):
            kept = self.rules.first_kept_column(group, self.rules.release_point(self.layout, group, request))
            behind = table[:kept]
            self.pool.give_back(real_blocks(behind)[::-1])
            table[:kept] = [NULL_BLOCK] * len(behind)

    def release_all(self, request: Request, aborted: bool = False, finished: bool = False) -> None:
        for index, table in enumerate(request.tables):
            self.cache.part(request, index, finished)
            self.pool.give_back(self.rules.blocks_to_return(real_blocks(table), aborted))
        request.tables = []

    def _revived(self, hits: Tables) -> Blocks:
        return sum(block not in self.pool.references for table in hits for block in real_blocks(table))

    def _growth(self, group: GroupLayout, chunk: Chunk, table: list[BlockId]) -> tuple[range, range]:
        """The columns that a table lacks, and those of its own whose blocks move there."""
        if group.kind != "mamba":
            ahead = self.rules.lookahead(self.layout, group, chunk.admitted)
            return range(len(table), slot_columns(self.layout, group, chunk.end, ahead)), range(0)
        first, stop = self.rules.written_states(self.layout, group, chunk)
        movable = 0 if chunk.admitted else self.rules.movable_states(self.layout)
        return range(max(len(table), first), stop), range(len(table) - movable, min(len(table), first))
