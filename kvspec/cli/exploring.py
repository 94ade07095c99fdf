"""`kvspec explore`."""

from dataclasses import replace
from pathlib import Path

from kvspec.cli import session
from kvspec.cli.interrupts import Interrupts
from kvspec.cli.outputs import Outputs
from kvspec.engines.install.store import Progress
from kvspec.explore.dot import MAX_STATES, dot
from kvspec.explore.exploring import explore_model, find_model
from kvspec.explore.walk import Limits
from kvspec.files.settings import load_settings
from kvspec.search.summary import Summary
from kvspec.spec.features import features_of
from kvspec.spec.scenario import Scenario
from kvspec.subjects.backends import Target


def explore(name: str, engine: str | None, limits: Limits, picture: Path | None, outputs: Outputs) -> int:
    model, settings = find_model(name), load_settings(Path.cwd())
    outputs = replace(session.with_folder(outputs, settings), more={picture: ""} if picture else {})
    outputs.require_writable(Path(name))
    summary, pictures = Summary(session.engine_name(engine, settings)), {}

    def job(target: Target, progress: Progress, interrupts: Interrupts) -> None:
        interrupts.patient = True
        graph = explore_model(model, target, limits, summary, interrupts.stopped, progress)
        if expected := model.expect.get(target.profile):
            summary.remarks.append(f"the model expects of {target.profile}: {expected}")
        if picture and graph and graph.states <= MAX_STATES:
            pictures[picture] = dot(graph)
        elif picture:
            summary.remarks.append(f"{picture} is not written: it takes a graph of 1 to {MAX_STATES:,} states")

    session.run(summary, features_of(Scenario(model.config, ())), job)
    return session.finish(summary, replace(outputs, more=pictures))
