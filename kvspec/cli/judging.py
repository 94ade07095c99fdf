"""`kvspec check` and `kvspec replay`."""

from pathlib import Path

from kvspec.cli import session
from kvspec.cli.interrupts import Interrupts
from kvspec.cli.outputs import Outputs
from kvspec.cli.planning import SearchOptions
from kvspec.cli.searching import Search
from kvspec.engines.install.store import Progress
from kvspec.files.scenarios import load_any_scenario
from kvspec.files.settings import load_settings
from kvspec.search import campaign
from kvspec.search.summary import Summary
from kvspec.spec.errors import KvspecError
from kvspec.spec.finding import Finding
from kvspec.spec.kinds import features_to_start
from kvspec.subjects.backends import Target
from kvspec.subjects.subjects import AnyTarget, have_buckets, open_target, wants_buckets
from kvspec.triage import known
from kvspec.triage.remedies import with_remedies

CANNOT_TELL = 125
"""The exit status with which `git bisect run` skips a commit."""


def check(engine: str | None, options: SearchOptions, against: str | None, outputs: Outputs) -> int:
    settings = load_settings(Path.cwd())
    name = session.engine_name(engine, settings)
    buckets = have_buckets(name, *filter(None, [against]))
    search = Search(options, settings, outputs, buckets)
    summary, features = Summary(name, search.plan.seed, about_buckets=buckets), search.plan.wanted

    def job(target: AnyTarget, progress: Progress, interrupts: Interrupts) -> None:
        if against is None:
            search.run(target, summary, progress, interrupts)
            return
        # The base starts first, so that one which cannot is an error and not the fault of the change.
        with open_target(session.engine_name(against, settings), buckets, features, progress) as base:
            search.run(target, summary, progress, interrupts, lambda: known.excuse_by_base(base, summary))

    session.run_either_kind(summary, features, job)
    return session.finish(summary, search.outputs)


def replay(path: Path, engine: str | None, git_bisect: bool, outputs: Outputs) -> int:
    scenario = load_any_scenario(path)
    outputs.require_writable(path)
    summary = Summary(session.engine_name(engine, load_settings(Path.cwd())))
    summary.about_buckets = wants_buckets(scenario, summary.engine)

    def job(target: AnyTarget, *_: object) -> None:
        campaign.replay(target, scenario, summary)
        if outputs.folder and isinstance(target, Target):
            summary.findings = [with_remedies(target, each) for each in summary.findings if isinstance(each, Finding)]

    try:
        session.run_either_kind(summary, features_to_start(scenario), job)
    except KvspecError as error:
        if not git_bisect:
            raise
        summary.conclude({str(error): True})
    status = session.finish(summary, outputs, source=path)
    return CANNOT_TELL if git_bisect and status == session.EXIT_STATUS["inconclusive"] else status
