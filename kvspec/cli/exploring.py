"""`kvspec explore`."""

from dataclasses import replace
from pathlib import Path

from kvspec.cli import session
from kvspec.cli.interrupts import Interrupts
from kvspec.cli.outputs import Outputs
from kvspec.engines.install.store import Progress
from kvspec.explore.dot import MAX_STATES, dot
from kvspec.explore.exploring import explore_model
from kvspec.explore.model import find_model
from kvspec.explore.walk import Limits
from kvspec.files.settings import load_settings
from kvspec.search.results import Report
from kvspec.spec.features import features_of
from kvspec.spec.scenario import Scenario
from kvspec.subjects.backends import open_engine
from kvspec.subjects.verdict import About


def explore(name: str, engine: str | None, limits: Limits, picture: Path | None, outputs: Outputs) -> int:
    model, settings = find_model(name), load_settings(Path.cwd())
    # A model is first of all about the reference, so here that is the default.
    engine = session.engine_name("reference" if engine is None and settings.engine is None else engine, settings)
    outputs, pictures = outputs.with_folder(settings), {}
    outputs.check([Path(name), *session.files_read(settings, engine)], [picture])

    def job(progress: Progress, interrupts: Interrupts) -> Report:
        with open_engine(engine, features_of(Scenario(model.config, ())), progress) as target:
            interrupts.patient = True
            report = explore_model(model, target, limits, interrupts.stopped, progress)
        remarks = []
        if expected := model.expect.get(target.profile):
            remarks.append(f"the model expects of {target.profile}: {expected}")
        if picture and report.graph and report.graph.states <= MAX_STATES:
            pictures[picture] = dot(report.graph)
        elif picture:
            remarks.append(f"{picture} is not written: it takes a graph of 1 to {MAX_STATES:,} states")
        return replace(report, remarks=tuple(remarks))

    return outputs.deliver(session.run(About(engine), job), pictures)
