"""What a check reports."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

from kvspec.spec.arithmetic import BlockId, Column, Position
from kvspec.spec.features import features_of
from kvspec.spec.scenario import Scenario
from kvspec.spec.trace import Outcome, Run

SHOWN = 3
"""How many lines a report gives for a new fault."""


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
class Line:
    """One of an engine's source."""

    file: str
    number: int
    function: str
    code: str
    is_local: bool = False
    """It is listed because a checkout differs from its release there, which says nothing of which fault it is."""

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


@dataclass(frozen=True)
class Cause:
    """What tells one fault from another, in a report's rows and in a baseline."""

    fault: str
    lines: tuple[Line, ...]
    key: str
    needs: frozenset[str]

    def is_same(self, other: "Cause") -> bool:
        """By the catalogue if it has either, or else by the engine's likeliest lines, or else by what shows."""
        if self.fault or other.fault:
            return self.fault == other.fault
        ours, theirs = ([line for line in each.lines if not line.is_local] for each in (self, other))
        if not (ours or theirs):
            return (self.key, self.needs) == (other.key, other.needs)
        if self.key.startswith("no-crash") and other.key.startswith("no-crash"):
            return ours[:1] == theirs[:1]
        return any(line in theirs for line in ours[:1]) or any(line in ours for line in theirs[:1])


Grade = Literal["derived", "replayed", "confirmed"]
"""Of evidence: from a solver or a profile; on an engine's scheduler, with the fake runner; with its own runner too."""


@dataclass(frozen=True)
class Confirmation:
    """What came of a finding's scenario on the real model runner."""

    outcome: Literal["confirmed", "not shown", "not run"]
    detail: str


class OtherScenario(Protocol):
    """One that is not about scheduling."""

    def as_stored(self) -> tuple[str, dict[str, Any], dict[str, list[dict[str, Any]]]]:
        """Its kind, its config, and the lists that follow them in a file."""


AnyScenario = Scenario | OtherScenario


@dataclass(frozen=True)
class AnyFinding(ABC):
    violation: Violation
    scenario: AnyScenario
    fault: str = field(default="", kw_only=True)
    """The name of the catalogued fault that causes it, if one does."""
    lines: tuple[Line, ...] = field(default=(), kw_only=True)
    """In a real engine: that fault's line, or else the likeliest ones."""
    is_modelled: bool = field(default=False, kw_only=True)
    """A profile fails at the same step in the same way, even if no one fault can be named."""
    excuse: str = field(default="", kw_only=True)
    """Why it does not fail the run, if it does not."""
    confirmation: Confirmation | None = field(default=None, kw_only=True)
    own_properties: ClassVar[Mapping[str, Any]] = {}
    """Those of a kind of check that is not about scheduling, in the form of the contract's catalogue."""

    @property
    def key(self) -> str:
        return key_of(self.violation)

    @property
    def is_confirmed(self) -> bool:
        return self.confirmation is not None and self.confirmation.outcome == "confirmed"

    @property
    def symptom(self) -> str:
        """Its key, with the line that raised if it is a crash: one function can have many assertions."""
        place = re.search(r" \(\S+:\d+\)", self.violation.message) if self.violation.property == "no-crash" else None
        return self.key + (place[0] if place else "")

    @property
    def suspects(self) -> list[Line]:
        return [] if self.fault else [*{str(line): line for line in self.lines}.values()][:SHOWN]

    @property
    def cause(self) -> Cause:
        return Cause(self.fault, self.lines, self.key, self.needs)

    @property
    @abstractmethod
    def features(self) -> frozenset[str]: ...

    @property
    @abstractmethod
    def needs(self) -> frozenset[str]:
        """Its features, and the options and situations that tell findings of one key apart."""


@dataclass(frozen=True)
class Finding(AnyFinding):
    scenario: Scenario
    run: Run
    """Its trace ends with the record that breaks the contract."""
    situations: frozenset[str]
    sides: tuple[Side, ...] = ()
    """Both engines, if the finding is a difference."""
    remedies: tuple[tuple[str, Any], ...] = ()
    """Knobs, each with a value under which the scenario was seen to hold on the same engine."""
    grows: bool = False
    """It was seen to fail at the sizes that people serve with, too."""

    @property
    def features(self) -> frozenset[str]:
        return features_of(self.scenario)

    @property
    def needs(self) -> frozenset[str]:
        return self.features | self.situations


@dataclass(frozen=True)
class OtherFinding(AnyFinding):
    """One that is not about scheduling. It has no trace to show, so it describes itself."""

    witness: Scenario | None = None
    """A scheduling scenario that leads to it."""

    @abstractmethod
    def sections(self, witness_file: Path | None) -> dict[str, list[str]]:
        """Lines of text by heading, `config` among them."""
