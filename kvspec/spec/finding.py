"""What a check reports."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from kvspec.spec.arithmetic import BlockId, Column, Position
from kvspec.spec.features import features_of
from kvspec.spec.scenario import Scenario
from kvspec.spec.trace import Outcome, Run


@dataclass(frozen=True)
class Place:
    """As much as is known of where a violation is."""

    request: str = ""
    group: int | None = None
    column: Column | None = None
    block: BlockId | None = None
    position: Position | None = None


@dataclass(frozen=True)
class Violation:
    property: str
    clause: str
    message: str
    subject: str = ""
    """The kind of cache group, or the exception's type and function."""
    place: Place = Place()


def key_of(violation: Violation) -> str:
    """A name with no number, line or message in it, so that it survives shrinking and new releases."""
    return ":".join(filter(None, (violation.property, violation.clause, violation.subject)))


@dataclass(frozen=True)
class Side:
    """What one of two engines did, up to where they differ."""

    engine: str
    outcome: Outcome
    violation: Violation | None = None
    """How it breaks the contract, there or later."""


@dataclass(frozen=True)
class Finding:
    violation: Violation
    scenario: Scenario
    run: Run
    """Its trace ends with the record that breaks the contract."""
    situations: frozenset[str]
    """The options and situations that the scenario involves, of those that tell findings apart."""
    sides: tuple[Side, ...] = ()
    """Both engines, if the finding is a difference."""
    remedies: tuple[tuple[str, Any], ...] = ()
    """Knobs, each with a value under which the scenario was seen to hold on the same engine."""

    @property
    def key(self) -> str:
        return key_of(self.violation)

    @property
    def features(self) -> frozenset[str]:
        return features_of(self.scenario)

    @property
    def needs(self) -> frozenset[str]:
        return self.features | self.situations


@dataclass
class Lead:
    """A failure with its needless events and features dropped. It is shrunk unless an earlier one was like it."""

    key: str
    needs: frozenset[str]
    place: int
    """Which stint of the search saw it."""
    seconds: float = 0.0
    """How long the search had run by then."""
    finding: Finding | None = None
    """Its smallest form, once a fresh worker has confirmed that."""


class Identified(Protocol):
    @property
    def key(self) -> str: ...

    @property
    def needs(self) -> frozenset[str]: ...


Known = TypeVar("Known", bound=Identified)


def covering(known: Iterable[Known], finding: Identified) -> Known | None:
    """The closest of those with the finding's key that need nothing which the finding does not."""
    matches = (each for each in known if each.key == finding.key and each.needs <= finding.needs)
    return max(matches, key=lambda each: len(each.needs), default=None)


def is_among(known: Iterable[Identified], finding: Identified) -> bool:
    return any((each.key, each.needs) == (finding.key, finding.needs) for each in known)
