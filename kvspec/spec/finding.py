"""What a check reports."""

from dataclasses import dataclass

from kvspec.spec.features import features_of
from kvspec.spec.scenario import Scenario
from kvspec.spec.trace import Run


@dataclass(frozen=True)
class Violation:
    property: str
    clause: str
    message: str
    subject: str = ""
    """The kind of cache group, or the exception's type and function."""


def key_of(violation: Violation) -> str:
    """A name with no number, line or message in it, so that it survives shrinking and new releases."""
    return ":".join(filter(None, (violation.property, violation.clause, violation.subject)))


@dataclass(frozen=True)
class Finding:
    violation: Violation
    scenario: Scenario
    run: Run
    """Its trace ends with the record that breaks the contract."""
    situations: frozenset[str]
    """The options and situations that the scenario involves, of those that tell findings apart."""

    @property
    def key(self) -> str:
        return key_of(self.violation)

    @property
    def features(self) -> frozenset[str]:
        return features_of(self.scenario)

    @property
    def needs(self) -> frozenset[str]:
        return self.features | self.situations
