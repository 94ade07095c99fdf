"""`kvspec prove`."""

from dataclasses import replace
from pathlib import Path

from kvspec.cli import session
from kvspec.cli.interrupts import Interrupts
from kvspec.cli.outputs import Outputs
from kvspec.engines.install.store import Progress
from kvspec.files.settings import load_settings
from kvspec.proofs.catalogue import TOPICS, select
from kvspec.prove.proving import DEFAULT_SECONDS, prove_theorems, question_engine
from kvspec.search.summary import Summary
from kvspec.solver.prover import smtlib
from kvspec.subjects.backends import Target


def list_theorems() -> None:
    for topic, theorems in TOPICS.items():
        print(topic, *(theorem.name for theorem in theorems), sep="\n  ")


def prove(names: list[str], engine: str | None, timeout: float | None, export: Path | None, outputs: Outputs) -> int:
    seconds = DEFAULT_SECONDS if timeout is None else timeout
    session.require_seconds("--timeout", seconds)
    outputs = session.with_folder(outputs, load_settings(Path.cwd()))
    outputs.require_writable()
    replace(outputs, folder=export).require_writable()
    summary = Summary("reference" if engine is None else engine)

    def job(target: Target, progress: Progress, interrupts: Interrupts) -> None:
        interrupts.patient = True

        def on_start(doing: str, done: float) -> None:
            if interrupts.stopped():
                raise KeyboardInterrupt
            progress(doing, done)

        if engine is None:
            prove_theorems(select(names), seconds, summary, on_start)
        else:
            question_engine(target, names, seconds, summary, on_start)

    session.run(summary, frozenset({"mamba", "spec-decode"}), job)
    scripts = {
        export / f"{statement.name.replace('/', '-')}.smt2": smtlib(statement.proof)
        for statement in summary.statements
        if export and statement.proof.verdict != "unknown"
    }
    return session.finish(summary, replace(outputs, more=scripts))
