"""The seeded walker: whole scenarios from a plain random generator."""

from collections import Counter
from random import Random

from kvspec.search.configs import chance, draw_config, draw_features
from kvspec.search.events import draw_abort, draw_add, draw_step
from kvspec.spec.features import Features
from kvspec.spec.scenario import Add, Event, Scenario


class Walker:
    def __init__(self, seed: int, allowed: Features) -> None:
        self.random, self.allowed = Random(seed), allowed
        self.failures: Counter[Features] = Counter()

    def note_failure(self, features: Features) -> None:
        self.failures[features] += 1

    def scenario(self) -> Scenario:
        random = self.random
        features = self._features()
        config = draw_config(random, features)
        requests: list[Add] = []
        events: list[Event] = []
        pauses = random.choice((30, 60, 90))
        for _ in range(random.randint(1, 10)):
            requests.append(draw_add(random, config, requests))
            events.append(requests[-1])
            if chance(random, pauses):
                events.append(draw_step(random, config, requests[-1]))
            if "abort" in features and chance(random, 35):
                events.append(draw_abort(random, requests))
        return Scenario(config, tuple(events))

    def _features(self) -> Features:
        """A set that keeps failing is drawn less often, but never dropped: it may hold a second bug."""
        while True:
            features = draw_features(self.random, self.allowed)
            if chance(self.random, max(25, 100 - 5 * self.failures[features])):
                return features
