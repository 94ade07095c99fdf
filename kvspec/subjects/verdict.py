"""Runs one scenario and judges it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Generic, Literal, Protocol, TypeVar

from kvspec.contract.judge import POLICY_PROPERTIES, Judge
from kvspec.spec.engine import Backend
from kvspec.spec.features import options_of
from kvspec.spec.finding import Finding
from kvspec.spec.scenario import Scenario
from kvspec.spec.sizes import Sizes
from kvspec.spec.trace import Arrived, Drained, NotStarted, Outcome, Run, Scheduled

Verdict = Literal["holds", "violated", "inconclusive", "refused", "unsupported"]

TELLING_SITUATIONS = frozenset(
    {"preemption", "prefix-hit", "synchronous-load", "failed-load", "late-answer", "send", "shared-item"}
)
"""Those that point to a different cause. Most others come and go with the sizes in a scenario."""


Found = TypeVar("Found", covariant=True)


@dataclass(frozen=True)
class Examined(Generic[Found]):
    verdict: Verdict
    reason: str = ""
    finding: Found | None = None
    steps: int = 0
    situations: Counter[str] = field(default_factory=Counter)
    not_checked: tuple[str, ...] = ()
    tallies: tuple[str, ...] = ()
    """Further things that a run counts scenarios by."""


Result = Examined[Finding]


class Subject(Protocol):
    """What a search puts scenarios to: one engine under the contract, or two that should agree."""

    @property
    def lacking(self) -> dict[str, str]: ...

    @property
    def sizes(self) -> Sizes: ...

    def examine(self, scenario: Scenario) -> Result: ...

    def restart(self) -> None: ...

    def clone(self) -> "Subject": ...


def examine(backend: Backend, scenario: Scenario) -> Result:
    return judge_run(scenario, backend.run(scenario))


def judge_run(scenario: Scenario, run: Outcome) -> Result:
    if isinstance(run, NotStarted):
        return Result(run.verdict, run.reason)
    judge, finding, steps = Judge(run.layout), None, 0
    for index, record in enumerate(run.trace):
        steps += isinstance(record, Scheduled)
        if violation := judge.observe(record):
            situations = options_of(scenario.config) | TELLING_SITUATIONS.intersection(judge.situations)
            finding = Finding(violation, scenario, Run(run.layout, run.trace[: index + 1]), situations)
            break
    doubt = "" if finding else _doubt(run)
    verdict: Verdict = "violated" if finding else "inconclusive" if doubt else "holds"
    not_checked = run.layout.not_checked
    if run.layout.policy is None:
        not_checked += tuple(map(unjudged, POLICY_PROPERTIES))
    ran = (f"ran on {run.layout.scheduler}",) if run.layout.scheduler else ()
    return Result(verdict, doubt, finding, steps, judge.situations, not_checked, ran)


def unjudged(policy_property: str) -> str:
    return f"{policy_property}: this scheduler declares no policy"


def _doubt(run: Run) -> str:
    last = run.trace[-1]
    if not any(isinstance(record, Arrived) for record in run.trace):
        return "no request ran"
    if isinstance(last, Drained) and last.end == "limit":
        return "the drain reached its step limit"
    return ""
