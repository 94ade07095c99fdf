"""`kvspec check` and `kvspec replay`."""

from pathlib import Path
from random import randrange

from kvspec.cli import session
from kvspec.cli.interrupts import Interrupts
from kvspec.cli.outputs import Outputs
from kvspec.engines.store import Progress
from kvspec.files.scenarios import load_scenario
from kvspec.files.settings import load_settings
from kvspec.search import campaign
from kvspec.search.backends import Target
from kvspec.search.summary import Summary
from kvspec.spec.errors import KvspecError
from kvspec.spec.features import FEATURES, features_of, parse_features


def check(
    engine: str | None,
    seconds: float | None,
    scenarios: int | None,
    seed: int | None,
    features: str | None,
    outputs: Outputs,
) -> int:
    settings = load_settings(Path.cwd())
    if seconds is None and scenarios is None:
        seconds, scenarios = settings.time, settings.scenarios
    elif seconds is not None and scenarios is not None:
        raise KvspecError("give --time or --scenarios, not both")
    elif seconds is not None:
        session.require_seconds("--time", seconds)
    names = settings.features if features is None else features.split(",")
    plan = campaign.Plan(
        seed=next(each for each in (seed, settings.seed, randrange(10**6)) if each is not None),
        seconds=seconds or campaign.DEFAULT_SECONDS,
        scenarios=scenarios,
        features=None if names is None else parse_features(names),
    )
    outputs = session.with_folder(outputs, settings)
    outputs.require_writable()
    summary = Summary(session.engine_name(engine, settings), plan.seed)

    def search(target: Target, progress: Progress, interrupts: Interrupts) -> None:
        def on_change(doing: str) -> None:
            counts = f"{summary.scenarios:,} scenarios, {summary.steps:,} steps, {len(summary.findings)} found"
            progress(f"{doing}: {counts}", min(1, plan.share_done(summary)))

        interrupts.patient = True
        campaign.search(target, plan, summary, interrupts.stopped, on_change)

    session.run(summary, frozenset(FEATURES) if plan.features is None else plan.features, search)
    return session.finish(summary, outputs)


def replay(path: Path, engine: str | None, outputs: Outputs) -> int:
    scenario = load_scenario(path)
    outputs.require_writable(path)
    summary = Summary(session.engine_name(engine, load_settings(Path.cwd())))
    session.run(summary, features_of(scenario), lambda target, *_: campaign.replay(target, scenario, summary))
    return session.finish(summary, outputs, source=path)
