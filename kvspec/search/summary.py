"""What a run has established."""

from collections import Counter
from dataclasses import dataclass, field

from kvspec.search.verdict import Result, Verdict
from kvspec.spec.finding import Finding


@dataclass
class Summary:
    engine: str
    """As the user named it."""
    seed: int | None = None
    description: str = ""
    verdict: Verdict = "inconclusive"
    reason: str = ""
    findings: list[Finding] = field(default_factory=list)
    verdicts: Counter[Verdict] = field(default_factory=Counter)
    steps: int = 0
    seconds: float = 0.0
    """Spent searching, without start-up and shrinking."""
    situations: Counter[str] = field(default_factory=Counter)
    never_reached: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)

    @property
    def scenarios(self) -> int:
        return self.verdicts.total()

    def count(self, result: Result) -> None:
        self.verdicts[result.verdict] += 1
        self.steps += result.steps
        self.situations.update(result.situations)
        self.not_checked += [gap for gap in result.not_checked if gap not in self.not_checked]
