"""Holds the fake runner to the real one: what each request reads, writes and returns in each step."""

from collections.abc import Iterator, Mapping

from kvspec.engines.vllm.real.executor import Forward
from kvspec.harness.fake_model import MEDIA, Sequence
from kvspec.spec.arithmetic import BlockId
from kvspec.spec.layout import Layout
from kvspec.spec.trace import Scheduled, Work


class Lockstep:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.steps = 0
        self.tables: dict[str, list[list[BlockId]]] = {}
        """As the contract builds them from a trace."""
        self.expected: dict[str, tuple[Forward, list[int]]] = {}
        self.mismatches: list[str] = []

    def expect(self, step: Scheduled, sequences: Mapping[str, Sequence], sampled: Mapping[str, list[int]]) -> None:
        """Takes a step that the fake runner has just run."""
        self.steps += 1
        self.expected = {
            work.request: (self._forward(work, sequences[work.request]), sampled[work.request])
            for work in step.work
            if work.described
        }

    def compare(self, forwards: Mapping[str, Forward], sampled: Mapping[str, list[int]]) -> None:
        for name in forwards.keys() & self.expected.keys():
            for what, fake, real in self._pairs(*self.expected[name], forwards[name], list(sampled[name])):
                if fake != real:
                    self.mismatches.append(f"step {self.steps}, {name}: {what} {real}, and the fake's {fake}")
                    break

    def _forward(self, work: Work, sequence: Sequence) -> Forward:
        if work.admitted:
            self.tables[work.request] = [[] for _ in self.layout.groups]
        tables = self.tables[work.request]
        for table, new in zip(tables, work.new_blocks, strict=False):
            table += new
        first = sequence.computed - work.accepted - (work.count - work.drafts)
        positions = range(first, first + work.count)
        slots = [
            [table[at // size] * size + at % size for at in positions if at // size < len(table)]
            for table, size in zip(tables, (group.block_size for group in self.layout.groups), strict=True)
        ]
        return Forward(first, sequence.text.tokens[first : first + work.count - work.drafts], tables, slots)

    def _pairs(
        self, fake: Forward, fake_sampled: list[int], real: Forward, real_sampled: list[int]
    ) -> Iterator[tuple[str, object, object]]:
        yield "the runner starts at position", fake.first, real.first
        # The fake has an item's content in the place of its placeholders.
        seen = [ours if theirs == MEDIA else theirs for ours, theirs in zip(fake.tokens, real.tokens, strict=False)]
        yield "the runner's input is", fake.tokens, seen
        yield "the runner's block tables are", fake.tables, real.tables
        for group, fake_slots, real_slots in zip(self.layout.groups, fake.slots, real.slots, strict=True):
            if group.kind != "mamba":
                yield "the runner's slots are", fake_slots, real_slots
        yield "the runner's output is", fake_sampled, real_sampled
