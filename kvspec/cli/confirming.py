"""`kvspec confirm`."""

from pathlib import Path

from kvspec.cli import session
from kvspec.cli.interrupts import Interrupts
from kvspec.cli.outputs import Outputs
from kvspec.confirm.confirming import confirm_replay
from kvspec.confirm.runner import open_runner
from kvspec.engines.install.store import Progress
from kvspec.files.scenarios import load_any_scenario
from kvspec.files.settings import load_settings
from kvspec.registry.kinds import AnyFile, kind_of
from kvspec.search import searching
from kvspec.search.opening import Engines
from kvspec.search.results import Report


def confirm(path: Path, engine: str | None, outputs: Outputs) -> int:
    settings = load_settings(Path.cwd())
    engines = Engines(session.engine_name(engine, settings))
    scenario = load_any_scenario(path, AnyFile)
    kind = kind_of(*engines.names, scenario=scenario)
    outputs.check([path, *session.files_read(settings, *engines.names)])

    def job(progress: Progress, interrupts: Interrupts) -> Report:
        with engines.opened(kind, frozenset(), progress) as triage:
            report = searching.replay(triage, scenario, kind)
        with open_runner(engines.engine, progress) as runner:
            return confirm_replay(report, scenario, runner)

    return outputs.deliver(session.run(engines.about, job), source=path)
