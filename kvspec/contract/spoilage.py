"""Which work a failed synchronous load has spoiled.

The engine learns of the failure when the step settles. Until then it may go on computing from the bad blocks, as long
as it throws all of that away.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace

from kvspec.contract.account import Account, Span
from kvspec.harness.outside import targets
from kvspec.spec.arithmetic import BlockId, blocks_for
from kvspec.spec.layout import Layout
from kvspec.spec.trace import Scheduled


class Spoilage:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.blocks: deque[set[BlockId]] = deque()
        """For each step in flight, the blocks that it leaves with garbage."""
        self.requests: deque[set[str]] = deque()
        """And the requests whose result is garbage."""
        self.failures: deque[set[str]] = deque()
        """And those whose own load fails."""

    def mark(self, step: Scheduled, spans: list[Span]) -> list[Span]:
        failed = [load for load in step.traffic.loaded if load.fails]
        spoiled = (targets(self.layout, load, load.good_end) for load in failed if load.synchronous)
        self.blocks.append({block for blocks in spoiled for _, _, block in blocks})
        self.failures.append({load.request for load in failed})
        marked = list(map(self._mark, spans)) if any(self.blocks) else spans
        self.requests.append({span.account.name for span in marked if span.is_void})
        return marked

    def settle(self, accounts: Iterable[Account]) -> None:
        """The engine hears how the oldest step's loads went."""
        blocks, names = self.blocks.popleft(), self.requests.popleft() | self.failures.popleft()
        for account in accounts if blocks or names else ():
            if account.name in names or not all(map(blocks.isdisjoint, account.tables)):
                account.has_bad_kv = True

    def _mark(self, span: Span) -> Span:
        """Only a layout with one group has such failures."""
        group, work = self.layout.groups[0], span.work
        table = [*(() if work.admitted else span.account.tables[0]), *(work.new_blocks[0] if work.new_blocks else ())]
        read = table[group.first_read(span.start) // group.block_size : blocks_for(span.start, group.block_size)]
        written = table[span.start // group.block_size : blocks_for(span.end, group.block_size)]
        name = span.account.name
        is_unheard = any(
            name in void and name in failed for void, failed in zip(self.requests, self.failures, strict=False)
        )
        if not is_unheard and all(blocks.isdisjoint(read) for blocks in self.blocks):
            for blocks in self.blocks:
                blocks.difference_update(written)
            return span
        self.blocks[-1].update(set(written).difference(self.layout.reserved))
        return replace(span, is_void=True)
