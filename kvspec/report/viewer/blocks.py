"""What steps do to blocks, by the contract's own rules, so that a page draws what was judged."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from kvspec.contract.columns import attention_columns, state_access
from kvspec.contract.history import History
from kvspec.contract.request import Chunk
from kvspec.harness.outside import targets
from kvspec.spec.arithmetic import BlockId, Column, blocks_for
from kvspec.spec.finding import Place
from kvspec.spec.trace import Loading, Scheduled


class Touch(NamedTuple):
    """A hit on the block of a violation, or a write to the slot in question."""

    step: int
    request: str
    text: str
    is_write: bool = True
    follows_reads: bool = False
    """It comes after its step has read the slot."""


class Blocks:
    def __init__(self, history: History, place: Place) -> None:
        self.history, self.layout, self.place = history, history.layout, place
        self.step = self.last_preemption = 0
        self.state_columns: dict[tuple[str, int], Column] = {}
        self.last_held: dict[BlockId, int] = {}
        """The step that released each block."""
        self.cached: set[BlockId] = set()
        self.caching: list[tuple[int, BlockId, bool]] = []
        """The step from which a block could be hit, or no longer."""
        self.touches: list[Touch] = []
        self.has_read = False

    def enter(self, number: int, step: Scheduled, chunks: list[Chunk]) -> list[list[dict[str, Any]]]:
        """What each chunk does in each group. Call it before the history has the step."""
        self.step, self.has_read = number, False
        if step.preempted:
            self.last_preemption = number
        for request in self.history.named(step.held):
            released = set(chain(*request.held)).difference(*step.holding(request.name, request.held))
            self.last_held |= dict.fromkeys(released, number)
        for block in step.zeroed:
            self._write(block, "", "it is zeroed", is_whole=False)
        for source, target in step.copies:
            self._write(target, "", f"it is copied from block {source}", is_whole=False)
        for load in step.traffic.loads:
            self._load(load, has_ended=load.synchronous)
        loading = {block for load in step.traffic.loads for _, _, block in targets(self.layout, load, load.start)}
        # Mamba reads before anything is computed, and attention after.
        self.has_read = self.place.group is not None and self.layout.groups[self.place.group].kind == "mamba"
        uses = [[self._use(chunk, index, loading) for index in range(len(self.layout.groups))] for chunk in chunks]
        self.has_read = True
        for load in step.traffic.loaded:
            if not load.synchronous:
                self._load(load, has_ended=True)
        return uses

    def reset(self, number: int) -> None:
        for block in sorted(self.cached):
            self._cache(block, False, number)
        self.touches.append(Touch(number, "", "the prefix cache is reset, so all KV from before is stale"))

    def _use(self, chunk: Chunk, index: int, loading: set[BlockId]) -> dict[str, Any]:
        group, work, name = self.layout.groups[index], chunk.work, chunk.request.name
        does = f"reads positions {group.first_read(chunk.start)} to {chunk.end - 1}"
        if work.accesses:
            access = work.accesses[index]
            if group.kind == "mamba":
                does = "reads and writes its state"
                for block in access.written:
                    self._write(block, name, f"writes its state after {chunk.end} tokens", is_whole=False)
            else:
                self._tokens(chunk, index, access.written)
            return {"does": does, "blocksRead": access.read, "blocksWritten": access.written}
        new = work.new_blocks[index] if index < len(work.new_blocks) else ()
        table = [*(() if work.admitted or not chunk.request.tables else chunk.request.tables[index]), *new]
        found = chunk.start // group.block_size if work.admitted else 0
        hits = self._hits(chunk, table[:found], loading)
        for block in new[found:]:
            self._cache(block, False, self.step)
        if group.kind == "mamba":
            does, read, written = self._states(chunk, index, table)
        elif group.kind == "cross":
            does, read = "reads all of its item", range(blocks_for(chunk.request.items[0].length, group.block_size))
            written = [] if chunk.start else list(read)
            for block in table[: len(written)]:
                self._write(block, name, f"writes the KV of {chunk.request.items[0].content}", is_whole=False)
        else:
            read, written = (
                attention_columns(group, chunk),
                self._tokens(chunk, index, table[chunk.start // group.block_size :]),
            )
        return {"does": does, "new": new, "hits": hits, "read": (read.start, read.stop), "written": written}

    def _hits(self, chunk: Chunk, found: list[BlockId], loading: set[BlockId]) -> list[Column]:
        others = loading.union(self.layout.reserved, *chunk.request.held)
        hits = [column for column, block in enumerate(found) if block not in others]
        for block in map(found.__getitem__, hits):
            # A trace does not show the engine's cache, but a hit does, even on a block that nobody wrote.
            self._cache(block, True, max(self.last_held.get(block, 0), self.last_preemption))
            if block == self.place.block:
                self.touches.append(
                    Touch(self.step, chunk.request.name, "finds it in the prefix cache", is_write=False)
                )
        return hits

    def _tokens(self, chunk: Chunk, index: int, blocks: Sequence[BlockId]) -> list[Column]:
        size, place = self.layout.groups[index].block_size, self.place
        columns = range(chunk.start // size, blocks_for(chunk.end, size))
        for column, block in zip(columns, blocks, strict=False):
            first, end = max(chunk.start, column * size), min(chunk.end, (column + 1) * size)
            what = "garbage, from a failed load, at" if chunk.is_garbage else "its KV for"
            text = f"writes {what} {_span(first, end)}{self._in_group(index)}"
            if end > chunk.kept_end:
                text += f", with rejected drafts from {chunk.kept_end} on"
            is_beside = place.position is not None and not first <= column * size + place.position % size < end
            is_whole = (column + 1) * size <= chunk.kept_end
            self._write(block, chunk.request.name, text, is_whole, in_slot=index != place.group or not is_beside)
        return list(columns)

    def _states(self, chunk: Chunk, index: int, table: list[BlockId]) -> tuple[str, range, list[Column]]:
        group, owner = self.layout.groups[index], (chunk.request.name, index)
        access = state_access(group, chunk, self.state_columns.get(owner))
        self.state_columns[owner] = access.result
        for column, tokens in access.writes.items():
            if column < len(table):
                what = "the state after a rejected draft" if tokens is None else f"its state after {tokens} tokens"
                is_whole = tokens is not None and tokens % group.block_size == 0
                self._write(table[column], chunk.request.name, f"writes {what}{self._in_group(index)}", is_whole)
        does = f"writes its state after {chunk.kept_end} tokens"
        if access.source is None:
            return does, range(0), list(access.writes)
        does = f"reads its state after {chunk.start} tokens, and writes that after {chunk.kept_end}"
        return does, range(access.source, access.source + 1), list(access.writes)

    def _load(self, load: Loading, has_ended: bool) -> None:
        for index, column, block in targets(self.layout, load, load.start):
            size = self.layout.groups[index].block_size
            is_good = min(load.end, (column + 1) * size) <= load.good_end
            verb = "begins to load" if not has_ended else "loads" if is_good else "fails to load"
            text = f"{verb} {_span(column * size, min(load.end, (column + 1) * size))} into it{self._in_group(index)}"
            self._write(block, load.request, text, is_whole=has_ended and is_good and (column + 1) * size <= load.end)

    def _write(self, block: BlockId, request: str, text: str, is_whole: bool, in_slot: bool = True) -> None:
        self._cache(block, is_whole, self.step)
        if block == self.place.block and in_slot:
            self.touches.append(Touch(self.step, request, text, follows_reads=self.has_read))

    def _cache(self, block: BlockId, is_cached: bool, step: int) -> None:
        if self.layout.prefix_cache and is_cached != (block in self.cached):
            self.cached ^= {block}
            self.caching.append((step, block, is_cached))

    def _in_group(self, index: int) -> str:
        return f", in group {index + 1} ({self.layout.groups[index].kind})" if len(self.layout.groups) > 1 else ""


def _span(first: int, end: int) -> str:
    return f"position {first}" if end - first == 1 else f"positions {first} to {end - 1}"
