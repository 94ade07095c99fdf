"""Theorems, and what became of them."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from kvspec.search.results import Report
from kvspec.subjects.verdict import Verdict

if TYPE_CHECKING:
    from kvspec.solver.prover import Proof


@dataclass(frozen=True)
class Statement:
    name: str
    sentence: str
    premises: list[str]
    proof: "Proof"
    verdict: Literal["proved", "refuted", "unconfirmed", "unknown", "vacuous"]
    note: str = ""

    def fields(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "sentence": self.sentence,
            "premises": self.premises,
            "verdict": self.verdict,
            "note": self.note,
            "witness": self.proof.witness,
            "counterexample": self.proof.counterexample,
            "seconds": round(self.proof.seconds, 3),
        }


@dataclass(frozen=True, kw_only=True)
class ProofReport(Report):
    statements: tuple[Statement, ...]

    @property
    def verdict(self) -> Verdict:
        return "violated" if "refuted" in self.counts() else super().verdict

    def counts(self) -> dict[str, int]:
        return dict(Counter(statement.verdict for statement in self.statements).items())

    def fields(self) -> dict[str, Any]:
        return {"theorems": [statement.fields() for statement in self.statements]}


def statements_of(report: Report) -> tuple[Statement, ...]:
    return report.statements if isinstance(report, ProofReport) else ()
