"""What the lint of one launch has gathered so far."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from kvspec.report.json_report import report_fields
from kvspec.report.saved import Saved
from kvspec.search.results import Stats, applying
from kvspec.search.statements import ProofReport, Statement
from kvspec.spec.finding import AnyFinding
from kvspec.subjects.verdict import About, Result, Verdict


@dataclass
class Summary:
    engine: str
    seed: int | None = None
    description: str = ""
    verdict: Verdict = "inconclusive"
    reason: str = ""
    findings: list[AnyFinding] = field(default_factory=list)
    known: list[tuple[AnyFinding, str]] = field(default_factory=list)
    stats: Stats = field(default_factory=Stats)
    seconds: float = 0.0
    remarks: list[str] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)

    @property
    def verdicts(self) -> Mapping[Verdict, int]:
        return self.stats.verdicts

    @property
    def scenarios(self) -> int:
        return self.stats.scenarios

    @property
    def steps(self) -> int:
        return self.stats.steps

    def count(self, result: Result) -> None:
        self.stats += Stats.of([result])

    def conclude(self, doubts: Mapping[str, object]) -> None:
        self.reason = "; ".join(applying(doubts))
        self.verdict = "violated" if self.findings else "inconclusive" if self.reason else "holds"

    def fields(self, saved: list[Saved]) -> dict[str, object]:
        report = ProofReport(
            About(self.engine, self.description),
            found=(*self.findings, *(replace(finding, excuse=why) for finding, why in self.known)),
            stats=replace(self.stats, seconds=self.seconds),
            not_checked=self.stats.unjudged,
            remarks=tuple(self.remarks),
            statements=tuple(self.statements),
        )
        return report_fields(report, saved) | {"seed": self.seed, "verdict": self.verdict, "reason": self.reason}
