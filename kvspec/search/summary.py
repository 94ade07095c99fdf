"""What a run has established."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from kvspec.files.baseline import Entry
from kvspec.spec.finding import Lead, is_among
from kvspec.spec.kinds import AnyFinding
from kvspec.subjects.verdict import Examined, Verdict

if TYPE_CHECKING:
    from kvspec.solver.prover import Proof


@dataclass
class Statement:
    """A theorem, and what became of it."""

    name: str
    sentence: str
    premises: list[str]
    proof: "Proof"
    verdict: Literal["proved", "refuted", "unconfirmed", "unknown", "vacuous"]
    note: str = ""


@dataclass
class Summary:
    engine: str
    """As the user named it."""
    seed: int | None = None
    comparison: tuple[str, ...] = ()
    """For `diff`: the other engine, then the flags that say what is compared."""
    description: str = ""
    verdict: Verdict = "inconclusive"
    reason: str = ""
    findings: list[AnyFinding] = field(default_factory=list)
    known: list[tuple[AnyFinding, str]] = field(default_factory=list)
    """Findings that do not fail the run, and why."""
    stale: list[Entry] = field(default_factory=list)
    """Entries of the baseline that no longer reproduce."""
    leads: list[Lead] = field(default_factory=list)
    verdicts: Counter[Verdict] = field(default_factory=Counter)
    steps: int = 0
    seconds: float = 0.0
    """Spent searching, without start-up and shrinking."""
    situations: Counter[str] = field(default_factory=Counter)
    tallies: Counter[str] = field(default_factory=Counter)
    lines: dict[str, set[int]] = field(default_factory=dict)
    """Those of the engine that have run, by module, if they are noted."""
    never_reached: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)
    about_buckets: bool = False
    details: dict[str, object] = field(default_factory=dict)
    """Further fields of the JSON report."""
    counts: dict[str, int] = field(default_factory=dict)
    """What a command counts besides scenarios, such as states."""

    @property
    def scenarios(self) -> int:
        return self.verdicts.total()

    @property
    def compares(self) -> bool:
        return bool(self.comparison)

    @property
    def title(self) -> str:
        return " and ".join([self.engine, *self.comparison[:1]])

    def count(self, result: Examined[object]) -> None:
        self.verdicts[result.verdict] += 1
        self.steps += result.steps
        self.situations.update(result.situations)
        self.tallies.update(result.tallies)
        self.not_checked += [gap for gap in result.not_checked if gap not in self.not_checked]

    def absorb(self, other: "Summary") -> None:
        """Adds the counts of another part of the same search."""
        self.verdicts += other.verdicts
        self.steps += other.steps
        self.seconds += other.seconds
        self.situations += other.situations
        self.tallies += other.tallies
        self.not_checked += [gap for gap in other.not_checked if gap not in self.not_checked]

    def add_if_new(self, *findings: AnyFinding) -> None:
        self.findings += (finding for finding in findings if not is_among(self.findings, finding))

    def conclude(self, doubts: Mapping[str, object], refuted: bool = False) -> None:
        """`doubts` maps each reason for doubt to whether it applies."""
        self.reason = "; ".join(doubt for doubt, applies in doubts.items() if applies)
        self.verdict = "violated" if self.findings or refuted else "inconclusive" if self.reason else "holds"
