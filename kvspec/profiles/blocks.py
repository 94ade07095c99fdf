"""Which blocks a request takes and releases in vLLM's releases."""

from collections import OrderedDict
from collections.abc import Sequence

from kvspec.profiles.bookkeeping import VllmPool
from kvspec.profiles.caching import decoded_state
from kvspec.profiles.startup import reserved_blocks
from kvspec.reference.kv_cache import KVCache
from kvspec.reference.limits import Limits, state_columns
from kvspec.reference.pool import NULL_BLOCK
from kvspec.reference.prefix_cache import PrefixCache
from kvspec.reference.request import Chunk, Request, Tables
from kvspec.spec.arithmetic import BlockId, Blocks, Column, Position, Tokens, blocks_for, round_up, state_column
from kvspec.spec.layout import GroupLayout, Layout


class LookaheadEverywhere(Limits):
    """Every attention group gets the drafter's lookahead."""

    def lookahead(self, group: GroupLayout) -> Tokens:
        return self.layout.lookahead


class LookaheadAfterAdmission(LookaheadEverywhere):
    """Every attention group gets the drafter's lookahead, except where a request that has no KV yet is admitted."""

    def table_length(self, group: GroupLayout, chunk: Chunk) -> Column:
        if chunk.admitted and not chunk.request.settled:
            return blocks_for(chunk.end, group.block_size)
        return super().table_length(group, chunk)


class AStateForEveryDraft(KVCache):
    """A Mamba step gets the state at its end and one for each draft that there could be, prefills included."""

    def written_states(self, group: GroupLayout, chunk: Chunk) -> range:
        return range(*state_columns(group, chunk.end, unsure=0, drafts=self.layout.drafts))


class DraftStatesMoveAlong(KVCache):
    """The blocks for drafts' states move to the end of the table when a step passes them."""

    def take(self, group: GroupLayout, chunk: Chunk, table: list[BlockId], count: Blocks) -> list[BlockId]:
        moved = []
        for column in self._passed(group, chunk, table):
            moved.append(table[column])
            table[column] = NULL_BLOCK
        return moved + super().take(group, chunk, table, count - len(moved))

    def allocate(self, chunk: Chunk, tables: Tables, reserve: Blocks) -> bool:
        groups = zip(self.layout.groups, tables, strict=True) if self.layout.drafts else ()
        moving = sum(len(self._passed(group, chunk, table)) for group, table in groups)
        return super().allocate(chunk, tables, reserve - moving)

    def _passed(self, group: GroupLayout, chunk: Chunk, table: list[BlockId]) -> Sequence[Column]:
        if group.kind != "mamba" or not chunk.request.tables:
            return ()
        return range(len(table) - self.layout.drafts, min(len(table), self.written_states(group, chunk).start))


class StateTableNeverShrinks(KVCache):
    """The engine dies if a cached Mamba step ends in an earlier block than the one before it, after rejected drafts."""

    def allocate(self, chunk: Chunk, tables: Tables, reserve: Blocks) -> bool:
        if not super().allocate(chunk, tables, reserve):
            return False
        for group, table in zip(self.layout.groups, tables, strict=True):
            if (
                group.kind == "mamba"
                and len(table) > state_column(chunk.end, group.block_size) + 1 + self.layout.drafts
            ):
                raise AssertionError("a Mamba table is longer than its step needs")
        return True


class CappedPrompt(KVCache):
    """To reserve a whole prompt is to ask for the columns that it lacks, up to what start-up set aside for one."""

    def prompt_fits(self, chunk: Chunk, tables: Tables, reserve: Blocks, is_alone: bool) -> bool:
        lacking = blocks_to_go(self.layout, chunk.request, tables, ahead=0)
        return self.has_room_for(lacking, chunk.request, tables, reserve)


class ReservesTheLoadedState(KVCache):
    """To reserve a whole prompt is to ask for the Mamba state that is loaded, besides those that its steps write."""

    def prompt_fits(self, chunk: Chunk, tables: Tables, reserve: Blocks, is_alone: bool) -> bool:
        block = self.layout.block_size
        if chunk.loaded and self.layout.prefix_cache and chunk.request.known > round_up(chunk.start, block):
            reserve += len([group for group in self.layout.groups if group.kind == "mamba"])
        return super().prompt_fits(chunk, tables, reserve, is_alone)


def blocks_to_go(layout: Layout, request: Request, tables: Tables, ahead: Tokens) -> Blocks:
    def in_group(group: GroupLayout, columns: Column) -> Blocks:
        if group.kind == "mamba" and layout.prefix_cache:
            lacking = blocks_for(request.known, group.block_size) + layout.drafts - columns
            return min(lacking, 1 if request.tables else 1 + layout.drafts)
        if group.kind == "mamba":
            return max(0, blocks_for(request.known + ahead, group.block_size) + layout.drafts - columns)
        whole = blocks_for(group.span if group.kind == "cross" else request.known + ahead, group.block_size)
        cap = whole if group.kind in ("full", "cross") else reserved_blocks(layout, group, layout.steps_in_flight)
        return max(0, min(whole, cap) - columns)

    return sum(in_group(group, len(tables[index]) if tables else 0) for index, group in enumerate(layout.groups))


class AsIfDraftsWereAccepted(KVCache):
    """Blocks are released by a position that counts the steps in flight. Only Mamba allows for rejected drafts."""

    def release_point(self, group: GroupLayout, request: Request) -> Position:
        position = request.known if request.status in ("finished", "aborted") else request.position
        return max(0, position - (self.layout.drafts if group.kind == "mamba" else 0))


class SettledWithAStateToResume(KVCache):
    """Blocks are released by the settled position, but the Mamba state at the output's last block edge is kept."""

    def release_point(self, group: GroupLayout, request: Request) -> Position:
        if (column := decoded_state(self.layout, group, request)) is not None:
            return (column + 1) * group.block_size
        return max(0, request.settled - sum(chunk.count for chunk in request.discarded))


class ResumeStateOutlivesItsTurn(KVCache):
    """The Mamba state at the output's last block edge is kept until there is a later one, even in the next turn."""

    def __init__(self, limits: Limits, cache: PrefixCache) -> None:
        super().__init__(limits, cache)
        self.pinned: dict[str, dict[int, Column]] = {}
        """By request and group."""

    def release_behind(self, request: Request) -> None:
        if not (request.asked.streaming and request.tables):
            super().release_behind(request)
            return
        pinned, tables = self.pinned.setdefault(request.name, {}), request.tables
        for index, group in enumerate(self.layout.groups):
            column = decoded_state(self.layout, group, request)
            if column is not None and tables[index][column] != NULL_BLOCK:
                pinned[index] = column
        hidden = {index: tables[index][column] for index, column in pinned.items()}
        for index, column in pinned.items():
            tables[index][column] = NULL_BLOCK
        super().release_behind(request)
        for index, column in pinned.items():
            tables[index][column] = hidden[index]

    def detach(self, request: Request) -> list[tuple[BlockId, ...]]:
        self.pinned.pop(request.name, None)
        return super().detach(request)


class UncachedBlocksFirst(VllmPool):
    """Blocks with nothing cached are taken first, the most recently freed before the others."""

    def __init__(self, size: Blocks) -> None:
        super().__init__(size)
        self.spare, self.free_queue = self.free_queue, OrderedDict()

    def give_back(self, blocks: Sequence[BlockId]) -> None:
        super().give_back(blocks)
        for block in reversed(blocks):
            if block in self.free_queue and block not in self.keys:
                self.make_spare(block, last=False)
