"""Breadth-first search of a model, with the contract checked on every edge."""

import pickle
import resource
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import blake2b

from kvspec.explore.freezer import Freezer
from kvspec.explore.graph import BROKEN, Edge, Graph, State
from kvspec.explore.model import Model
from kvspec.explore.world import World
from kvspec.reference.engine import Reference
from kvspec.spec.finding import key_of
from kvspec.spec.scenario import Event

STATES_BETWEEN_REPORTS = 256


@dataclass(frozen=True)
class Limits:
    states: int = 2_000_000
    megabytes: int = 2000


@dataclass
class Exploration:
    graph: Graph = field(default_factory=Graph)
    violations: dict[str, Edge] = field(default_factory=dict)
    """For each key, the end of a shortest path that breaks it."""
    situations: Counter[str] = field(default_factory=Counter)
    expanded: int = 0
    cut_off: str = ""
    """Why it stopped before it had seen everything."""


def explore(
    model: Model,
    rules: Reference,
    limits: Limits,
    stopped: Callable[[], bool] = lambda: False,
    on_progress: Callable[[Exploration], None] = lambda exploration: None,
    on_edge: Callable[[World, Event, World], None] | None = None,
) -> Exploration:
    """Raises Refused if the rules refuse the model's config."""
    result, start = Exploration(), World(rules, model.config)
    graph, numbers = result.graph, {digest(start): 0}
    freezer = Freezer(start)
    frontier = deque([freezer.freeze(start)])
    arrivals = [list(model.workload.arrivals(f"r{number + 1}")) for number in range(model.workload.requests)]
    while frontier:
        if result.expanded % STATES_BETWEEN_REPORTS == 0:
            on_progress(result)
        if reason := "interrupted" if stopped() else _limit_reached(graph, limits):
            result.cut_off = reason
            break
        source: State = result.expanded
        saved = freezer.thaw(frontier.popleft())
        world = pickle.loads(saved)
        for index, event in enumerate(world.moves(arrivals, model.workload.aborts)):
            world = pickle.loads(saved) if index else world
            violation, emits = world.apply(event)
            result.situations.update(world.judge.situations)
            world.judge.situations.clear()
            if on_edge:
                on_edge(pickle.loads(saved), event, world)
            target = BROKEN if violation else numbers.setdefault(digest(world), graph.states)
            if target == graph.states:
                frontier.append(freezer.freeze(world))
            edge = graph.add_edge(source, event, target, emits)
            if violation:
                result.violations.setdefault(key_of(violation), edge)
        result.expanded += 1
    return result


def digest(world: World) -> bytes:
    """128 bits: among a billion states, the chance that any two collide is below 1e-20."""
    return blake2b(repr(world.canonical()).encode(), digest_size=16).digest()


def peak_megabytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 // 10**6


def _limit_reached(graph: Graph, limits: Limits) -> str:
    if graph.states > limits.states:
        return f"stopped at the limit of {limits.states:,} states"
    return f"stopped at the limit of {limits.megabytes:,} MB" if peak_megabytes() > limits.megabytes else ""
