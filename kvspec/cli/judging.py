"""`kvspec check` and `kvspec replay`."""

from pathlib import Path

from kvspec.cli import session
from kvspec.cli.interrupts import Interrupts
from kvspec.cli.outputs import Outputs
from kvspec.cli.searching import Search, SearchOptions
from kvspec.engines.names import parse_engine
from kvspec.engines.store import Progress
from kvspec.files.scenarios import load_scenario
from kvspec.files.settings import load_settings
from kvspec.search import campaign, known
from kvspec.search.backends import Target, open_engine
from kvspec.search.summary import Summary
from kvspec.spec.errors import KvspecError
from kvspec.spec.features import features_of

CANNOT_TELL = 125
"""The exit status with which `git bisect run` skips a commit."""


def check(engine: str | None, options: SearchOptions, against: str | None, outputs: Outputs) -> int:
    settings = load_settings(Path.cwd())
    search = Search(options, settings, outputs)
    summary, features = Summary(session.engine_name(engine, settings), search.plan.seed), search.plan.wanted

    def job(target: Target, progress: Progress, interrupts: Interrupts) -> None:
        if against is None:
            search.run(target, summary, progress, interrupts)
            return
        # The base starts first, so that one which cannot is an error and not the fault of the change.
        with open_engine(session.engine_name(against, settings), features, progress) as base:
            search.run(target, summary, progress, interrupts, lambda: known.excuse_by_base(base, summary))

    session.run(summary, features, job)
    return session.finish(summary, search.outputs)


def replay(path: Path, engine: str | None, git_bisect: bool, outputs: Outputs) -> int:
    scenario = load_scenario(path)
    outputs.require_writable(path)
    summary = Summary(session.engine_name(engine, load_settings(Path.cwd())))
    parse_engine(summary.engine)
    try:
        session.run(summary, features_of(scenario), lambda target, *_: campaign.replay(target, scenario, summary))
    except KvspecError as error:
        if not git_bisect:
            raise
        summary.conclude({str(error): True})
    status = session.finish(summary, outputs, source=path)
    return CANNOT_TELL if git_bisect and status == session.EXIT_STATUS["inconclusive"] else status
