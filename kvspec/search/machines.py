"""Hypothesis state machines over the walker's vocabulary. Rules append events; the end runs the scenario."""

import sys
from collections.abc import Callable
from random import Random

from hypothesis import strategies
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from kvspec.search.configs import draw_config, draw_features
from kvspec.search.events import draw_abort, draw_add, draw_step
from kvspec.spec.features import Features
from kvspec.spec.scenario import Add, Event, Scenario

# Hypothesis makes, records and replays every choice of these generators.
_RANDOM = strategies.randoms(use_true_random=False)


def machine(
    name: str, required: Features, optional: Features, check: Callable[[Scenario], None]
) -> type[RuleBasedStateMachine]:
    """`name` keys Hypothesis's example database."""

    class Machine(RuleBasedStateMachine):
        def __init__(self) -> None:
            super().__init__()
            self.requests: list[Add] = []
            self.events: list[Event] = []

        @initialize(random=_RANDOM)
        def configure(self, random: Random) -> None:
            self.features = required | draw_features(random, optional)
            self.config = draw_config(random, self.features)
            self.add(random)

        @rule(random=_RANDOM)
        def add(self, random: Random) -> None:
            self.requests.append(draw_add(random, self.config, self.requests))
            self.events.append(self.requests[-1])

        @rule(random=_RANDOM)
        def step(self, random: Random) -> None:
            self.events.append(draw_step(random, self.config, self.requests[-1]))

        @precondition(lambda self: "abort" in self.features)
        @rule(random=_RANDOM)
        def abort(self, random: Random) -> None:
            self.events.append(draw_abort(random, self.requests))

        def teardown(self) -> None:
            # Hypothesis also tears down the examples that it abandons half way.
            if self.events and sys.exception() is None:
                check(Scenario(self.config, tuple(self.events)))

    Machine.__name__ = name
    return Machine
