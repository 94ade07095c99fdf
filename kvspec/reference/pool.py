"""The pool: reference counts, a prefix cache, and eviction of the least recently used block."""

from collections import OrderedDict
from collections.abc import Hashable

from kvspec.spec.arithmetic import BlockId, Blocks

NULL_BLOCK: BlockId = 0
"""Fills the columns of a block table that nothing reads."""


class Pool:
    def __init__(self, size: Blocks) -> None:
        self.free: OrderedDict[BlockId, None] = OrderedDict.fromkeys(range(1, size))
        """Oldest first. A free block keeps its cached content until it is taken."""
        self.references: dict[BlockId, int] = {}
        self.cached: dict[Hashable, BlockId] = {}
        self.keys: dict[BlockId, Hashable] = {}

    def take(self) -> BlockId:
        block, _ = self.free.popitem(last=False)
        if block in self.keys:
            del self.cached[self.keys.pop(block)]
        self.references[block] = 1
        return block

    def share(self, block: BlockId) -> None:
        self.free.pop(block, None)
        self.references[block] = self.references.get(block, 0) + 1

    def give_back(self, block: BlockId) -> None:
        self.references[block] -= 1
        if not self.references[block]:
            del self.references[block]
            self.free[block] = None

    def publish(self, block: BlockId, key: Hashable) -> None:
        if key not in self.cached:
            self.cached[key], self.keys[block] = block, key
