"""The graph of a model's states, in flat arrays so that millions fit."""

from array import array
from collections.abc import Iterator

import networkx

from kvspec.spec.scenario import Event, Step

State = int
Edge = int
BROKEN: State = -1
"""Where an edge leads if it breaks the contract."""


class Graph:
    """States are numbered breadth first, and a state's edges are consecutive."""

    def __init__(self) -> None:
        self.found_by = array("i", [-1])
        """The last edge of a shortest path to each state."""
        self.sources, self.targets, self.labels = array("i"), array("i"), array("i")
        self.emits = bytearray()
        self.events: list[Event] = []
        self._label_of: dict[Event, int] = {}

    @property
    def states(self) -> int:
        return len(self.found_by)

    @property
    def edges(self) -> int:
        return len(self.sources)

    def add_edge(self, source: State, event: Event, target: State, emits: bool) -> Edge:
        if event not in self._label_of:
            self._label_of[event] = len(self.events)
            self.events.append(event)
        if target == self.states:
            self.found_by.append(self.edges)
        self.sources.append(source)
        self.targets.append(target)
        self.labels.append(self._label_of[event])
        self.emits.append(emits)
        return self.edges - 1

    def event(self, edge: Edge) -> Event:
        return self.events[self.labels[edge]]

    def path_to(self, state: State) -> list[Edge]:
        path = []
        while state:
            path.append(self.found_by[state])
            state = self.sources[path[-1]]
        return path[::-1]

    def path_through(self, edge: Edge) -> list[Edge]:
        return [*self.path_to(self.sources[edge]), edge]

    def step_edges(self) -> "array[int]":
        """Each state's step, or -1 if it is idle."""
        steps = array("i", [-1]) * self.states
        for edge in range(self.edges):
            if isinstance(self.event(edge), Step):
                steps[self.sources[edge]] = edge
        return steps

    def livelocks(self) -> list[list[State]]:
        """The fair cycles that emit no token, each from its nearest state, nearest first.

        Arrivals and aborts run out, so a cycle is all steps. And it is fair: no client is obliged to interrupt it.
        """
        quiet = [edge for edge in self.step_edges() if edge >= 0 and not self.emits[edge] and self.targets[edge] >= 0]
        # Every cycle has an edge back to an earlier state, so only what follows such edges is worth building.
        following = {self.sources[edge]: self.targets[edge] for edge in quiet}
        candidates = networkx.DiGraph()
        for state, target in following.items():
            if target <= state:
                while state in following and not (state in candidates and candidates.out_degree(state)):
                    candidates.add_edge(state, following[state])
                    state = following[state]
        cycles = (sorted(component) for component in networkx.attracting_components(candidates))
        return sorted(cycle for cycle in cycles if candidates.out_degree(cycle[0]))

    def covering_paths(self) -> Iterator[list[Edge]]:
        """Paths that, each with the steps of its drain, take every edge."""
        covered, steps = bytearray(self.edges), self.step_edges()
        for edge in reversed(range(self.edges)):
            if covered[edge]:
                continue
            path = self.path_through(edge)
            yield path
            for taken in path:
                covered[taken] = True
            drained: set[State] = set()
            state = self.targets[edge]
            while state != BROKEN and steps[state] >= 0 and state not in drained:
                drained.add(state)
                covered[steps[state]] = True
                state = self.targets[steps[state]]
