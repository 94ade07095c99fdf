"""Explores a model, and turns what it finds into scenarios that an engine has confirmed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from time import monotonic

from kvspec.contract.judge import PROPERTIES
from kvspec.engines.install.store import Progress
from kvspec.explore.files import load_model
from kvspec.explore.graph import Edge, Graph
from kvspec.explore.model import Model
from kvspec.explore.walk import Exploration, Limits, explore
from kvspec.profiles import RULE_SETS, no_profile
from kvspec.reference.engine import SOUND
from kvspec.search.summary import Summary
from kvspec.spec.errors import KvspecError, Refused, Unsupported
from kvspec.spec.scenario import Event, Scenario, Step
from kvspec.subjects.backends import InProcess, Target
from kvspec.triage.triage import Triage


def shipped_models() -> dict[str, Path]:
    paths = (Path(str(each)) for each in files("kvspec.models").iterdir())
    return {path.stem: path for path in sorted(paths) if path.suffix == ".toml"}


def find_model(name: str) -> Model:
    """A file, or else the name of a shipped model."""
    path = Path(name)
    if not path.is_file() and not path.suffix and len(path.parts) <= 1:
        if name not in shipped_models():
            raise KvspecError(f"{name!r} is no file and no shipped model; those are {', '.join(shipped_models())}")
        path = shipped_models()[name]
    return load_model(path, RULE_SETS, ("holds", "refused", *PROPERTIES))


def explore_model(
    model: Model,
    target: Target,
    limits: Limits,
    summary: Summary,
    stopped: Callable[[], bool] = lambda: False,
    progress: Progress = lambda doing, done: None,
) -> Graph | None:
    """The graph, or None if the config does not start."""

    def report(so_far: Exploration) -> None:
        states = so_far.graph.states
        progress(f"exploring: {states:,} states, {states - so_far.expanded:,} still to expand", None)

    began = monotonic()
    if target.rules is None:
        why = no_profile(target.profile) if target.profile else "a class of your own has no profile"
        summary.not_checked.append(f"the states of {target.description}: those of the reference stand in ({why})")
    try:
        found = explore(model, target.rules or SOUND, limits, stopped, report)
    except (Refused, Unsupported) as error:
        summary.conclude({f"the config is refused: {error}": True})
        return None
    graph = found.graph
    summary.counts = {"states": graph.states, "edges": graph.edges}
    unconfirmed = [
        key for key, path, note in _suspects(found) if not _confirm(target, model, graph, key, path, note, summary)
    ]
    doubts: dict[str, object] = {}
    if not isinstance(target.backend, InProcess) and not found.cut_off:
        doubts = _cover(target, model, graph, summary, stopped, progress)
    summary.seconds = monotonic() - began
    depth = len(graph.path_to(min(found.expanded, graph.states - 1)))
    doubts[f"{found.cut_off}, having checked every path of up to {depth} events"] = found.cut_off
    doubts[f"{target.description} does not confirm {', '.join(unconfirmed)}, so kvspec's profile is wrong"] = (
        unconfirmed
    )
    summary.conclude(doubts)
    return graph


def _suspects(found: Exploration) -> Iterator[tuple[str, list[Edge], str]]:
    graph = found.graph
    for key, edge in found.violations.items():
        path = graph.path_through(edge)
        yield key, path, f"The shortest path has {len(path)} events."
    for cycle in graph.livelocks()[:1]:
        stem = graph.path_to(cycle[0])
        yield (
            "completion:livelock",
            stem,
            f"The shortest lasso has {len(stem)} events, then a cycle of {len(cycle)} steps.",
        )


def _confirm(
    target: Target, model: Model, graph: Graph, key: str, path: list[Edge], note: str, summary: Summary
) -> bool:
    target.restart()
    finding = target.examine(_scenario(model, graph, path)).finding
    if finding is None or finding.key != key:
        return False
    summary.add_if_new(
        replace(finding, violation=replace(finding.violation, message=f"{finding.violation.message}. {note}"))
    )
    return True


def _cover(
    target: Target, model: Model, graph: Graph, summary: Summary, stopped: Callable[[], bool], progress: Progress
) -> dict[str, object]:
    """Replays paths that take every edge. The engine is judged by the contract, and need not follow the graph."""
    triage, total = Triage(target, stopped), sum(1 for _ in graph.covering_paths())
    for done, path in enumerate(graph.covering_paths()):
        progress(f"replaying: {done:,} of {total:,} paths", done / total)
        result = target.examine(_scenario(model, graph, path))
        summary.count(result)
        if result.verdict in ("refused", "unsupported"):
            return {f"on {target.description} the config is {result.verdict}: {result.reason}": True}
        if result.finding:
            triage.consider(result.finding)
            summary.add_if_new(*triage.findings)
        if stopped():
            return {f"interrupted after {done + 1:,} of {total:,} paths": True}
    return triage.doubts() | {"a drain reached its step limit": summary.verdicts["inconclusive"]}


def _scenario(model: Model, graph: Graph, path: list[Edge]) -> Scenario:
    events: list[Event] = []
    for event, same in groupby(map(graph.event, path)):
        events.append(Step(len(list(same))) if isinstance(event, Step) else event)
    return Scenario(model.config, tuple(events))
