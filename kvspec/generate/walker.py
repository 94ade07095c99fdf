"""The seeded walker: whole scenarios from a plain random generator."""

from collections import Counter
from collections.abc import Iterator
from random import Random

from kvspec.generate.chance import chance
from kvspec.generate.configs import draw_config
from kvspec.generate.events import Draft
from kvspec.generate.mixes import draw_features
from kvspec.spec.config import Config
from kvspec.spec.features import Features, features_of
from kvspec.spec.finding import AnyFinding
from kvspec.spec.scenario import Event, Scenario, Step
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
            features = draw_features(self.random, self.allowed)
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


def draw_scenario(random: Random, config: Config, features: Features, sizes: Sizes = ANY_SIZE) -> Scenario:
    draft = Draft(config, features, sizes)
    # Starting an engine costs as much as thirty steps, so most scenarios get many short requests for it.
    draft.is_brisk = not habit(sizes, LONG_OUTPUTS) and chance(random, 75)
    draft.go_on(random, random.randint(3, 12) if draft.is_brisk else random.randint(1, 10))
    return draft.scenario()
