"""Keeps a difference between two model runners from passing as a fault of the scheduler.

vllm-gaudi ends a chunk inside a block, and its runner saves a Mamba state at each block edge that the next chunk
passes. The contract's runner, like vLLM's, saves one only where a chunk ends, so a hit there would look wrong.
"""

from kvspec.spec.arithmetic import Position, round_up
from kvspec.spec.errors import Unsupported
from kvspec.spec.layout import Layout
from kvspec.spec.trace import Scheduled, Trace


class PassedEdges:
    def __init__(self, layout: Layout) -> None:
        self.block = layout.block_size
        self.caches_states = layout.prefix_cache and layout.has_states
        self.passed: set[Position] = set()

    def follow(self, records: Trace) -> None:
        if not self.caches_states:
            return
        for work in (work for record in records if isinstance(record, Scheduled) for work in record.work):
            if work.admitted and work.start in self.passed:
                raise Unsupported("a hit on a Mamba state that only vllm-gaudi's own runner saves, within a chunk")
            # The blocks past the first are not allocated, so nothing can hit them.
            edge = round_up(work.start, self.block)
            if work.start < edge < work.start + work.count:
                self.passed.add(edge)
