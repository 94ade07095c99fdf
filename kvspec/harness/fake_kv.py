"""The fake model for an engine whose worker is given slots. A slot holds a stamp, which stands for a prefix."""

from collections.abc import Iterable, Sequence

from kvspec.harness.fake_model import extend_hash
from kvspec.spec.scenario import SAMPLED_VOCABULARY

Stamp = int
"""Counts from 1, so that zeroed memory holds none. It is small enough for a tensor of 32-bit floats."""


class FakeKv:
    """The adapter keeps stamps where the engine keeps KV. What the engine then copies or swaps needs no modelling."""

    def __init__(self) -> None:
        self.prefixes: dict[Stamp, tuple[int, str]] = {}
        self.issued = 0

    def stamps(self, count: int) -> list[Stamp]:
        """New ones, for the tokens of a step."""
        self.issued += count
        return list(range(self.issued - count + 1, self.issued + 1))

    def compute(self, stamps: Sequence[Stamp], tokens: Sequence[int], previous: Stamp = 0, salt: str = "") -> int:
        """`previous` is what the model read for the position before `tokens`. Returns the token that it samples."""
        prefix_hash = self.prefixes.get(previous, (0, salt))[0]
        for stamp, token in zip(stamps, tokens, strict=True):
            prefix_hash = extend_hash(prefix_hash, token)
            self.prefixes[stamp] = (prefix_hash, salt)
        return prefix_hash % SAMPLED_VOCABULARY

    def found(self, stamps: Iterable[Stamp], salt: str = "") -> list[int | None]:
        """For `Access.found`."""
        prefixes = map(self.prefixes.get, stamps)
        return [prefix[0] if prefix and prefix[1] == salt else None for prefix in prefixes]
