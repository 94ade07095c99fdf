"""Tells which failures are the same, so that each is shrunk and listed once."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from kvspec.spec.finding import AnyFinding

_LOOKED_AT = {4**power for power in range(1, 16)}


class Identity(NamedTuple):
    name: str
    """The fault with the property that it breaks, or else the key."""
    needs: frozenset[str]
    excuse: str


def identity(finding: AnyFinding) -> Identity:
    return identity_of(finding.symptom, finding.needs, finding.fault, finding.excuse)


def identity_of(key: str, needs: frozenset[str], fault: str, excuse: str) -> Identity:
    """Only a failure whose cause is unknown has to be told apart by what it needs."""
    name = f"{fault} breaks {key.partition(':')[0]}" if fault else key
    return Identity(name, frozenset() if fault or excuse else needs, excuse)


class Pattern(NamedTuple):
    """A failure with no known cause, and what it still needed once it was reduced."""

    symptom: str
    is_modelled: bool
    needs: frozenset[str]

    def fits(self, failure: AnyFinding) -> bool:
        is_alike = (self.symptom, self.is_modelled) == (failure.symptom, failure.is_modelled)
        return is_alike and self.needs <= failure.needs


@dataclass
class Seen:
    identities: set[Identity] = field(default_factory=set)
    unexplained: list[Pattern] = field(default_factory=list)
    repeats: Counter[Pattern] = field(default_factory=Counter)
    located: list[AnyFinding] = field(default_factory=list)

    def copy(self) -> "Seen":
        return Seen(self.identities.copy(), self.unexplained.copy(), self.repeats.copy(), self.located.copy())

    def is_new(self, finding: AnyFinding) -> bool:
        """It is not new the next time."""
        if finding.lines and not finding.fault:
            alike = (each for each in self.located if each.violation.property == finding.violation.property)
            if any(each.excuse == finding.excuse and each.cause.is_same(finding.cause) for each in alike):
                return False
            self.located.append(finding)
            return True
        if identity(finding) in self.identities:
            return False
        self.identities.add(identity(finding))
        return True

    def deserves_reducing(self, failure: AnyFinding) -> bool:
        """An earlier failure may hide another, so its 4th, 16th, 64th... apparent repeat is reduced too."""
        fitting = (pattern for pattern in self.unexplained if pattern.fits(failure))
        if (closest := max(fitting, key=lambda pattern: len(pattern.needs), default=None)) is None:
            return True
        self.repeats[closest] += 1
        return self.repeats[closest] in _LOOKED_AT
