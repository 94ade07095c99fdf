"""The pool: reference counts, the blocks that are cached, and the order in which free blocks are taken."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence

from kvspec.spec.arithmetic import BlockId, Blocks

NULL_BLOCK: BlockId = 0
"""Fills the columns of a block table that nothing reads."""


class BlockPool:
    """A block is either referenced or free. A free one keeps its cached content until it is taken."""

    def __init__(self, size: Blocks) -> None:
        self.free_queue: OrderedDict[BlockId, None] = OrderedDict.fromkeys(range(1, size))
        self.references: dict[BlockId, int] = {}
        self.cached: dict[Hashable, list[BlockId]] = {}
        """Requests that compute the same prefix side by side each leave a copy. The oldest is hit."""
        self.keys: dict[BlockId, Hashable] = {}

    @property
    def free(self) -> Blocks:
        return len(self.free_queue)

    def free_blocks(self) -> list[BlockId]:
        return [*self.free_queue]

    def take(self) -> BlockId:
        block, _ = self.free_queue.popitem(last=False)
        self.evict(block)
        self.references[block] = 1
        return block

    def share(self, block: BlockId) -> None:
        self.free_queue.pop(block, None)
        self.references[block] = self.references.get(block, 0) + 1

    def give_back(self, blocks: Sequence[BlockId]) -> None:
        """The block that has been free longest is taken first, cached or not."""
        for block in blocks:
            self.references[block] -= 1
            if self.references[block] == 0:
                del self.references[block]
                self.free_queue[block] = None

    def publish(self, block: BlockId, key: Hashable) -> None:
        self.cached.setdefault(key, []).append(block)
        self.keys[block] = key

    def evict(self, block: BlockId) -> None:
        if block in self.keys:
            key = self.keys.pop(block)
            self.cached[key].remove(block)
            if not self.cached[key]:
                del self.cached[key]
