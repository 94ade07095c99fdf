"""`kvspec check`, `diff`, `replay` and `merge`."""

from dataclasses import replace
from pathlib import Path

from kvspec.cli import session
from kvspec.cli.interrupts import Interrupts
from kvspec.cli.outputs import EXIT_STATUS, Outputs
from kvspec.cli.planning import SearchOptions
from kvspec.cli.searching import run_search
from kvspec.engines.install.store import Progress
from kvspec.files.scenarios import load_any_scenario
from kvspec.files.settings import Settings, load_settings
from kvspec.files.shards import load_shard
from kvspec.registry.kinds import AnyFile, kind_of, waivers_set
from kvspec.search import searching
from kvspec.search.merging import merged
from kvspec.search.opening import Engines
from kvspec.search.results import Report
from kvspec.spec.difference import parse_kinds
from kvspec.spec.errors import KvspecError
from kvspec.spec.features import features_of
from kvspec.spec.finding import Finding
from kvspec.spec.scenario import Scenario
from kvspec.triage.remedies import with_remedies

CANNOT_TELL = 125
"""The exit status with which `git bisect run` skips a commit."""


def check(
    engine: str | None, options: SearchOptions, against: str | None, outputs: Outputs, confirm: bool = False
) -> int:
    settings = load_settings(Path.cwd())
    base = None if against is None else session.engine_name(against, settings)
    engines = Engines(session.engine_name(engine, settings), base=base, waivers=waivers_set(settings))
    return run_search(engines, options, settings, outputs, confirm)


def diff(
    names: tuple[str, str],
    ignore: list[str] | None,
    outcomes: bool,
    options: SearchOptions,
    saved: Path | None,
    outputs: Outputs,
) -> int:
    settings = load_settings(Path.cwd())
    engines = Engines(
        session.engine_name(names[0], settings),
        other=session.engine_name(names[1], settings),
        ignored=parse_kinds(ignore or settings.ignore),
        outcomes_only=outcomes or settings.policy == "own",
        waivers=waivers_set(settings),
    )
    if saved is None:
        return run_search(engines, options, settings, outputs)
    if options.corpus:
        raise KvspecError("--replay runs one scenario, so give it or --corpus, not both")
    return _replay(engines, saved, settings, outputs)


def replay(path: Path, engine: str | None, git_bisect: bool, outputs: Outputs) -> int:
    settings = load_settings(Path.cwd())
    engines = Engines(session.engine_name(engine, settings), waivers=waivers_set(settings))
    return _replay(engines, path, settings, outputs, git_bisect)


def _replay(engines: Engines, path: Path, settings: Settings, outputs: Outputs, git_bisect: bool = False) -> int:
    scenario = load_any_scenario(path, AnyFile)
    kind = kind_of(*engines.names, scenario=scenario)
    outputs.check([path, *session.files_read(settings, *engines.names)])
    features = features_of(scenario) if isinstance(scenario, Scenario) else frozenset()

    def job(progress: Progress, interrupts: Interrupts) -> Report:
        with engines.opened(kind, features, progress) as triage:
            report = searching.replay(triage, scenario, kind)
            if not outputs.folder:
                return report
            found = (
                with_remedies(triage.subject, each) if isinstance(each, Finding) else each for each in report.found
            )
            return replace(report, found=tuple(found))

    try:
        report = session.run(engines.about, job)
    except KvspecError as error:
        if not git_bisect:
            raise
        report = Report(engines.about, doubts=(str(error),))
    status = outputs.deliver(report, source=path)
    return CANNOT_TELL if git_bisect and status == EXIT_STATUS["inconclusive"] else status


def merge(files: list[Path], outputs: Outputs) -> int:
    settings = load_settings(Path.cwd())
    outputs = outputs.with_folder(settings)
    outputs.check([*files, settings.file])
    return outputs.deliver(merged({str(file): load_shard(file) for file in files}))
