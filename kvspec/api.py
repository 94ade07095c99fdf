"""The Python API: open an engine, and put scenarios to it. Its names are imported from `kvspec` itself."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from kvspec.report.text import trace_lines
from kvspec.report.words import printable
from kvspec.search.kinds import SCHEDULING
from kvspec.search.opening import Engines
from kvspec.search.searching import replay
from kvspec.spec.errors import KvspecError
from kvspec.spec.finding import AnyFinding
from kvspec.spec.scenario import Scenario
from kvspec.subjects.verdict import Subject, Verdict


@dataclass(frozen=True, repr=False)
class Result:
    verdict: Verdict
    engine: str
    """What ran, with its version."""
    finding: AnyFinding | None
    reason: str
    """Why the verdict is neither "holds" nor "violated"."""
    not_checked: tuple[str, ...]

    def __repr__(self) -> str:
        """pytest shows this when `assert ..., result` fails."""
        lines = [printable(f"{self.verdict} on {self.engine}" + (f": {self.reason}" if self.reason else ""))]
        lines += trace_lines(self.finding) if self.finding else ()
        return "\n".join([*lines, *(printable(f"not checked: {gap}") for gap in self.not_checked)])

    def __bool__(self) -> bool:
        """So that a bare `assert engine.run(...)` cannot pass on a violation."""
        return self.verdict == "holds"


class RunningEngine:
    def __init__(self, subject: Subject) -> None:
        self._subject: Subject | None = subject

    def run(self, scenario: Scenario) -> Result:
        """Plays it on a fresh copy of the engine, and holds every step to the contract."""
        if self._subject is None:
            raise KvspecError("the engine has been closed; call `run` inside its `with` block")
        if not isinstance(scenario, Scenario):
            raise TypeError(f"run takes a Scenario, not a {type(scenario).__name__}; kvspec.load_scenario reads a file")
        report = replay(self._subject, scenario)
        not_checked = (
            *report.not_checked,
            *(f"{clause}: waived: {why}" for clause, why in report.about.waivers.items()),
        )
        return Result(report.verdict, report.about.description, report.result.finding, report.reason, not_checked)


@contextmanager
def running(engines: Engines) -> Iterator[RunningEngine]:
    with engines.opened(SCHEDULING, SCHEDULING.wanted(None)) as subject:
        engine = RunningEngine(subject)
        try:
            yield engine
        finally:
            engine._subject = None


def open_engine(name: str) -> AbstractContextManager[RunningEngine]:
    """`name` is as on the command line, such as "vllm@0.36.0"."""
    return running(Engines(name))
