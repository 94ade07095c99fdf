"""The pool: reference counts, the blocks that are cached, and the order in which free blocks are taken."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence

from kvspec.spec.arithmetic import BlockId, Blocks

NULL_BLOCK: BlockId = 0
"""Fills the columns of a block table that nothing reads."""


class Pool:
    """A free block keeps its cached content until it is taken. The spare ones go before the warm ones."""

    def __init__(self, size: Blocks, stays_warm: Callable[[bool], bool]) -> None:
        self.stays_warm = stays_warm
        self.spare: OrderedDict[BlockId, None] = OrderedDict()
        self.warm: OrderedDict[BlockId, None] = OrderedDict()
        (self.warm if stays_warm(False) else self.spare).update(dict.fromkeys(range(1, size)))
        self.references: dict[BlockId, int] = {}
        self.cached: dict[Hashable, list[BlockId]] = {}
        """Requests that compute the same prefix side by side each leave a copy. The oldest is hit."""
        self.keys: dict[BlockId, Hashable] = {}

    @property
    def free(self) -> Blocks:
        return len(self.spare) + len(self.warm)

    def free_blocks(self) -> list[BlockId]:
        return [*self.spare, *self.warm]

    def take(self) -> BlockId:
        block, _ = (self.spare or self.warm).popitem(last=False)
        self.evict(block)
        self.references[block] = 1
        return block

    def share(self, block: BlockId) -> None:
        self.spare.pop(block, None)
        self.warm.pop(block, None)
        self.references[block] = self.references.get(block, 0) + 1

    def give_back(self, blocks: Sequence[BlockId]) -> None:
        """They will be taken again in the order given."""
        spare = []
        for block in blocks:
            self.references[block] -= 1
            if not self.references[block]:
                del self.references[block]
                if self.stays_warm(block in self.keys):
                    self.warm[block] = None
                else:
                    spare.append(block)
        for block in reversed(spare):
            self.spare[block] = None
            self.spare.move_to_end(block, last=False)

    def cool(self, block: BlockId) -> None:
        """Makes a free block the last of the spare ones."""
        if block not in self.references:
            self.warm.pop(block, None)
            self.spare[block] = None
            self.spare.move_to_end(block)

    def find(self, key: Hashable) -> BlockId | None:
        return self.cached[key][0] if key in self.cached else None

    def publish(self, block: BlockId, key: Hashable) -> None:
        self.cached.setdefault(key, []).append(block)
        self.keys[block] = key

    def evict(self, block: BlockId) -> None:
        if block in self.keys:
            key = self.keys.pop(block)
            self.cached[key].remove(block)
            if not self.cached[key]:
                del self.cached[key]
