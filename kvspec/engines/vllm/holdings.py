"""What requests hold. Long block tables mostly stay as they are or grow, and neither is read block by block."""

from collections.abc import Mapping, Sequence
from typing import Any

from kvspec.spec.arithmetic import BlockId, Blocks
from kvspec.spec.trace import BlocksByGroup

Tables = Sequence[Mapping[str, Sequence[Any]]]
"""For each group, vLLM's block objects by request."""


class Holdings:
    def __init__(self, null: BlockId) -> None:
        self.null = null
        self.seen: dict[str, list[list[Any]]] = {}
        self.counts: dict[str, tuple[Blocks, ...]] = {}

    def whole(self, tables: Tables) -> dict[str, BlocksByGroup]:
        return {name: tuple(map(self._ids, rows)) for name, rows in _by_request(tables).items()}

    def changes(self, tables: Tables) -> tuple[dict[str, BlocksByGroup], dict[str, tuple[Blocks, ...]]]:
        """`held` and `kept` for a step, since the last call."""
        now = _by_request(tables)
        held: dict[str, BlocksByGroup] = {name: () for name in self.seen if name not in now}
        for name in held:
            del self.seen[name], self.counts[name]
        kept = {}
        for name, rows in now.items():
            if (before := self.seen.get(name)) == rows:
                continue
            if before:
                kept[name], held[name] = zip(*map(self._change, before, self.counts[name], rows), strict=True)
                self.counts[name] = tuple(count + len(rest) for count, rest in zip(kept[name], held[name], strict=True))
            else:
                held[name] = tuple(map(self._ids, rows))
                self.counts[name] = tuple(map(len, held[name]))
            self.seen[name] = [*map(list, rows)]
        return held, {name: counts for name, counts in kept.items() if any(counts)}

    def _change(self, before: list[Any], count: Blocks, row: Sequence[Any]) -> tuple[Blocks, tuple[BlockId, ...]]:
        return (count, self._ids(row[len(before) :])) if row[: len(before)] == before else (0, self._ids(row))

    def _ids(self, blocks: Sequence[Any]) -> tuple[BlockId, ...]:
        return tuple([block.block_id for block in blocks if block.block_id != self.null])


def _by_request(tables: Tables) -> dict[str, list[Sequence[Any]]]:
    names = {name: None for table in tables for name, blocks in table.items() if blocks}
    return {name: [table.get(name, []) for table in tables] for name in names}
