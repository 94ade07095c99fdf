"""Block tables: several cache groups draw on one pool."""

from kvspec.reference.pool import NULL_BLOCK, Pool
from kvspec.reference.prefix_cache import PrefixCache
from kvspec.reference.request import Chunk, Request, Tables
from kvspec.reference.rules import Rules
from kvspec.reference.sizing import has_room, slot_columns
from kvspec.spec.arithmetic import BlockId, Blocks, Column, Position, blocks_for, state_column
from kvspec.spec.layout import GroupLayout, Layout


def real_blocks(table: list[BlockId]) -> tuple[BlockId, ...]:
    return tuple(filter(NULL_BLOCK.__ne__, table))


class Allocator:
    def __init__(self, layout: Layout, rules: Rules) -> None:
        self.layout, self.rules = layout, rules
        self.pool = Pool(layout.pool_blocks, rules.stays_warm)
        self.cache = PrefixCache(layout, self.pool, rules)
        self.to_zero: list[BlockId] = []

    def allocate(self, chunk: Chunk, tables: Tables, reserve: Blocks = 0) -> bool:
        """Extends `tables` for a chunk, in all groups or in none. A request without blocks takes its hits too."""
        groups, is_fresh = self.layout.groups, not chunk.request.tables
        growth = [self._growth(group, chunk, table) for group, table in zip(groups, tables, strict=True)]
        new = sum(len(missing) - len(moved) for missing, moved in growth)
        if not has_room(new, self._revived(chunk.request, tables), self.pool.free - reserve):
            return False
        for table in tables if is_fresh else ():
            for block in real_blocks(table):
                self.pool.share(block)
        for group, table, (missing, moved) in zip(groups, tables, growth, strict=True):
            sent = 0 if chunk.admitted else len(table)
            blocks = [table[column] for column in moved]
            table[moved.start : moved.stop] = [NULL_BLOCK] * len(moved)
            blocks += [self.pool.take() for _ in missing[len(moved) :]]
            for column, block in zip(missing, blocks, strict=True):
                table += [NULL_BLOCK] * (column - len(table)) + [block]
            chunk.new_blocks.append(table[sent:])
            if group.needs_zeroing and self.rules.zeroes(chunk):
                self.to_zero += blocks
        chunk.request.tables = tables
        self.rules.assertions(self.layout, chunk)
        if chunk.count:
            self.cache.publish(chunk, self.rules.published_when_planned(chunk))
        return True

    def prompt_fits(self, request: Request, tables: Tables, alone: bool, reserve: Blocks) -> bool:
        new = sum(
            self.rules.blocks_for_prompt(self.layout, group, request, len(table), alone)
            for group, table in zip(self.layout.groups, tables, strict=True)
        )
        return has_room(new, self._revived(request, tables), self.pool.free - reserve)

    def skip_to(self, hits: Tables, position: Position) -> Tables:
        """A request that is loaded up to a position needs no block, not even a hit, that lies behind it there."""
        kept = (self.rules.first_kept_column(group, position) for group in self.layout.groups)
        return [[NULL_BLOCK] * first + table[first:] for first, table in zip(kept, hits, strict=True)]

    def release_behind(self, request: Request) -> None:
        for group, table in zip(self.layout.groups, request.tables, strict=False):
            kept = self.rules.first_kept_column(group, self.rules.release_point(self.layout, group, request))
            behind = table[:kept]
            self.pool.give_back(real_blocks(behind)[::-1])
            table[:kept] = [NULL_BLOCK] * len(behind)

    def release_all(self, request: Request, aborted: bool = False) -> None:
        for index, table in enumerate(request.tables):
            self.cache.part(request, index, finished=request.has_ended and not aborted)
            self.pool.give_back(self.rules.blocks_to_return(real_blocks(table), aborted))
        request.tables = []

    def detach(self, request: Request) -> list[BlockId]:
        """Takes a request's blocks from it, for the caller to give back later."""
        for index in range(len(request.tables)):
            self.cache.part(request, index, finished=False)
        tables, request.tables = request.tables, []
        return [block for table in tables for block in real_blocks(table)]

    def _revived(self, request: Request, hits: Tables) -> Blocks:
        fresh = () if request.tables else hits
        return sum(block not in self.pool.references for table in fresh for block in real_blocks(table))

    def _growth(self, group: GroupLayout, chunk: Chunk, table: list[BlockId]) -> tuple[list[Column], range]:
        """The columns that a table lacks, and those of its own whose blocks move there."""
        if group.kind == "cross":
            return [*range(len(table), blocks_for(group.span, group.block_size))], range(0)
        if group.kind != "mamba":
            ahead = (
                self.rules.lookahead(self.layout, group, chunk.admitted and not chunk.request.settled)
                if chunk.count
                else 0
            )
            return [*range(len(table), slot_columns(self.layout, group, chunk.end, ahead))], range(0)
        first, stop = self.rules.written_states(self.layout, group, chunk)
        loaded = [state_column(chunk.start, group.block_size)] if chunk.loaded else []
        movable = self.rules.movable_states(self.layout) if chunk.request.tables else 0
        missing = sorted(column for column in {*loaded, *range(first, stop)} if column >= len(table))
        return missing, range(len(table) - movable, max(len(table) - movable, min(len(table), first)))
