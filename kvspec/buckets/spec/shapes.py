"""The shape of a batch, and the units of its three dimensions."""

from typing import Literal, NamedTuple, TypeAlias

# Ranges and padding treat the three dimensions alike, so mypy does not tell these apart as it does a scheduler's.
Sequences: TypeAlias = int
Tokens: TypeAlias = int
Blocks: TypeAlias = int
References: TypeAlias = int
"""Entries of block tables. A shared block is one of the pool's blocks, and one reference for each request."""

Phase = Literal["prompt", "decode"]
PHASES: tuple[Phase, ...] = ("prompt", "decode")


class Shape(NamedTuple):
    """What a batch needs, or what a bucket offers."""

    sequences: Sequences
    query: Tokens
    """Of the longest sequence. 1 in a decode."""
    blocks: Blocks | References
    """A prompt's context. In a decode, all references, or with contiguous attention the highest block id + 1."""

    def holds(self, other: "Shape") -> bool:
        return self.sequences >= other.sequences and self.query >= other.query and self.blocks >= other.blocks

    def __str__(self) -> str:
        return f"({self.sequences}, {self.query}, {self.blocks})"


def kind_of(phase: Phase, shape: Shape) -> str:
    """Shapes of different kinds meet different rules, so a fault in one says nothing of another."""
    if phase == "decode":
        return "decode"
    if shape.sequences > 1:
        return "prompt-batch"
    return "prompt-with-context" if shape.blocks else "prompt"
