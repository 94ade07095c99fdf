"""The Python API: open an engine, and put scenarios to it. Its names are imported from `kvspec` itself."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from kvspec.report.faults import cause_sections
from kvspec.report.text import trace_lines
from kvspec.report.words import printable
from kvspec.search.kinds import SCHEDULING
from kvspec.search.opening import Engines
from kvspec.search.results import Report
from kvspec.search.searching import replay
from kvspec.spec.errors import KvspecError
from kvspec.spec.finding import AnyFinding
from kvspec.spec.scenario import Scenario
from kvspec.subjects.verdict import Subject, Verdict


class Result(str):
    """It is its own text, since pytest cuts any other message of an `assert` to 240 characters."""

    verdict: Verdict
    finding: AnyFinding | None
    reason: str
    """Why the verdict is neither "holds" nor "violated"."""
    not_checked: tuple[str, ...]

    @classmethod
    def of(cls, report: Report) -> "Result":
        finding = next(iter(report.found), None)
        waived = (f"{clause}: waived: {why}" for clause, why in report.about.waivers.items())
        gaps = (*report.not_checked, *waived)
        lines = [f"{report.verdict} on {report.about.description}" + (f": {report.reason}" if report.reason else "")]
        if finding:
            lines += trace_lines(finding)
            lines += (f"  {label:8}{row}" for label, rows in cause_sections(finding).items() for row in rows)
        result = cls("\n".join(map(printable, [*lines, *(f"not checked: {gap}" for gap in gaps)])))
        result.verdict, result.finding, result.reason, result.not_checked = report.verdict, finding, report.reason, gaps
        return result

    def __repr__(self) -> str:
        return str(self)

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
        return Result.of(replay(self._subject, scenario))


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
