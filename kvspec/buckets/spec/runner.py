"""Our model of a runner that uses buckets: the batches into which it splits the steps of a trace."""

from collections.abc import Iterator

from kvspec.buckets.spec.reach import Limits
from kvspec.buckets.spec.shapes import Phase, Shape
from kvspec.spec.arithmetic import blocks_for
from kvspec.spec.trace import Arrived, BlocksByGroup, Scheduled, Trace


def batches(limits: Limits, trace: Trace) -> Iterator[tuple[Phase, Shape]]:
    """The decodes of a step are one batch. Prompts without context are merged, as many as one batch takes."""
    prompt_lengths: dict[str, int] = {}
    held: dict[str, BlocksByGroup] = {}
    for record in trace:
        if isinstance(record, Arrived):
            prompt_lengths[record.request.request] = record.request.prompt_length
        if not isinstance(record, Scheduled):
            continue
        held |= {name: record.holding(name, held.get(name, ())) for name in record.held}
        decodes, fresh = [], []
        for work in record.work:
            if work.count == 1 and work.start >= prompt_lengths[work.request]:
                decodes.append(held[work.request][0])
            elif work.start:
                yield "prompt", Shape(1, work.count, blocks_for(work.start, limits.block))
            else:
                fresh.append(work.count)
        for first in range(0, len(fresh), limits.prompts):
            merged = fresh[first : first + limits.prompts]
            yield "prompt", Shape(len(merged), max(merged), 0)
        if decodes:
            blocks = max(map(max, decodes)) + 1 if limits.contiguous else sum(map(len, decodes))
            yield "decode", Shape(len(decodes), 1, blocks)
