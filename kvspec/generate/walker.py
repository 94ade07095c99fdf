"""Whole scenarios from a plain random generator: new ones, and small changes to those that reached something."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from random import Random

from kvspec.generate.chance import chance, near
from kvspec.generate.configs import draw_config
from kvspec.generate.events import ScenarioBuilder
from kvspec.generate.mixes import draw_features, required_by
from kvspec.spec.config import Config
from kvspec.spec.features import Features, features_of
from kvspec.spec.finding import AnyFinding
from kvspec.spec.scenario import Add, Event, Scenario, Step
from kvspec.spec.sizes import ANY_SIZE, LONG_OUTPUTS, SCENARIOS_PER_CONFIG, Sizes, habit
from kvspec.subjects.verdict import Examined


class Walker:
    def __init__(self, seed: int | str, allowed: Features, sizes: Sizes = ANY_SIZE) -> None:
        self.random, self.allowed, self.sizes = Random(seed), allowed, sizes
        self.failures: Counter[Features] = Counter()
        self.planned: list[tuple[Config, Features]] = []

    def note(self, result: Examined[AnyFinding]) -> None:
        """What became of the latest scenario."""
        if result.verdict in ("refused", "unsupported"):
            self.planned.clear()
        if result.finding:
            self.failures[result.finding.features] += 1

    def scenario(self) -> Scenario:
        if not self.planned:
            features = self._features()
            config = draw_config(self.random, features, self.sizes)
            self.planned = [(config, features)] * max(1, habit(self.sizes, SCENARIOS_PER_CONFIG))
        return draw_scenario(self.random, *self.planned.pop(), self.sizes)

    def _features(self) -> Features:
        """A set that keeps failing is drawn less often, but never dropped: it may hold a second bug."""
        while True:
            features = draw_features(self.random, self.allowed, required_by(self.sizes))
            if chance(self.random, max(25, 100 - 5 * self.failures[features])):
                return features


def neighbours(scenario: Scenario) -> Iterator[Scenario]:
    """Scenarios on the same config, without end: in turn the same events with other steps between, and new ones."""
    random, config = Random(0), scenario.config
    longest = max((event.times for event in scenario.events if isinstance(event, Step)), default=1)
    while True:
        events: list[Event] = []
        for event in scenario.events:
            if not isinstance(event, Step):
                events += [event, Step(random.randint(1, longest + 2))] if chance(random, 65) else [event]
        yield Scenario(config, tuple(events))
        yield draw_scenario(random, config, features_of(scenario))


def mutated(random: Random, scenario: Scenario, allowed: Features, sizes: Sizes) -> Scenario:
    """It keeps the config and some of the events, at other times, and goes on from there afresh."""
    more = {name for name in ("abort", "pause", "reset") if chance(random, 15)}
    builder = ScenarioBuilder(scenario.config, (features_of(scenario) | more) & allowed, sizes)
    for event in scenario.events[: random.randint(1, len(scenario.events))]:
        builder.append(_nudged(random, event) if chance(random, 25) else event)
    builder.add_arrivals(random, random.randint(1, 5))
    return builder.scenario()


def _nudged(random: Random, event: Event) -> Event:
    if isinstance(event, Step):
        return Step(near(random, event.times))
    return replace(event, max_tokens=near(random, event.max_tokens)) if isinstance(event, Add) else event


def draw_scenario(random: Random, config: Config, features: Features, sizes: Sizes = ANY_SIZE) -> Scenario:
    builder = ScenarioBuilder(config, features, sizes)
    # Starting an engine costs as much as thirty steps, so most scenarios get many short requests for it.
    builder.has_short_outputs = not habit(sizes, LONG_OUTPUTS) and chance(random, 75)
    builder.add_arrivals(random, random.randint(3, 12) if builder.has_short_outputs else random.randint(1, 10))
    return builder.scenario()
