"""`kvspec prove`."""

from pathlib import Path

from kvspec.cli import session
from kvspec.cli.interrupts import Interrupts
from kvspec.cli.outputs import Outputs
from kvspec.engines.install.store import Progress
from kvspec.files.settings import load_settings
from kvspec.files.writing import check_outputs
from kvspec.prove.proving import DEFAULT_SECONDS, prove_theorems, question_engine
from kvspec.registry.theorems import TOPICS, select
from kvspec.search.results import Report
from kvspec.search.statements import statements_of
from kvspec.solver.prover import smtlib
from kvspec.subjects.backends import open_engine
from kvspec.subjects.verdict import About


def list_theorems() -> None:
    for topic, theorems in TOPICS.items():
        print(topic, *(theorem.name for theorem in theorems), sep="\n  ")


def prove(names: list[str], engine: str | None, timeout: float | None, export: Path | None, outputs: Outputs) -> int:
    seconds = DEFAULT_SECONDS if timeout is None else timeout
    session.require_seconds("--timeout", seconds)
    settings = load_settings(Path.cwd())
    outputs = outputs.with_folder(settings)
    outputs.check(session.files_read(settings, *filter(None, [engine])))
    check_outputs([], folders=[export])

    def job(progress: Progress, interrupts: Interrupts) -> Report:
        if engine is None:
            interrupts.patient = True
            return prove_theorems(select(names), seconds, interrupts.stopped, progress)
        with open_engine(engine, frozenset({"mamba", "spec-decode"}), progress) as target:
            interrupts.patient = True
            return question_engine(target, names, seconds, interrupts.stopped, progress)

    report = session.run(About(engine or "reference"), job)
    scripts = {
        export / f"{statement.name.replace('/', '-')}.smt2": smtlib(statement.proof)
        for statement in statements_of(report)
        if export and statement.proof.verdict != "unknown"
    }
    return outputs.deliver(report, scripts)
