"""Tells which failures are the same, so that each is shrunk and listed once."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from kvspec.spec.finding import AnyFinding


class Identity(NamedTuple):
    name: str
    """The fault with the property that it breaks, or else the key."""
    needs: frozenset[str]
    excuse: str


def identity(finding: AnyFinding) -> Identity:
    return identity_of(finding.key, finding.needs, finding.fault, finding.excuse)


def identity_of(key: str, needs: frozenset[str], fault: str, excuse: str) -> Identity:
    """Only a failure whose cause is unknown has to be told apart by what it needs."""
    name = f"{fault} breaks {key.partition(':')[0]}" if fault else key
    return Identity(name, frozenset() if fault or excuse else needs, excuse)


class Pattern(NamedTuple):
    """A failure with no known cause, and what it still needed once it was reduced."""

    key: str
    is_modelled: bool
    needs: frozenset[str]

    def fits(self, failure: AnyFinding) -> bool:
        return (self.key, self.is_modelled) == (failure.key, failure.is_modelled) and self.needs <= failure.needs


@dataclass
class Seen:
    identities: set[Identity] = field(default_factory=set)
    unexplained: list[Pattern] = field(default_factory=list)
    repeats: Counter[Pattern] = field(default_factory=Counter)

    def copy(self) -> "Seen":
        return Seen(self.identities.copy(), self.unexplained.copy(), self.repeats.copy())

    def is_new(self, finding: AnyFinding) -> bool:
        """It is not new the next time."""
        if identity(finding) in self.identities:
            return False
        self.identities.add(identity(finding))
        return True

    def deserves_reducing(self, failure: AnyFinding) -> bool:
        """An earlier failure may hide another, so its 2nd, 4th, 8th... apparent repeat is reduced too."""
        fitting = (pattern for pattern in self.unexplained if pattern.fits(failure))
        if (closest := max(fitting, key=lambda pattern: len(pattern.needs), default=None)) is None:
            return True
        self.repeats[closest] += 1
        return self.repeats[closest] > 1 and self.repeats[closest].bit_count() == 1
