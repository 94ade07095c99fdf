"""Hypothesis state machines over the walker's vocabulary. Rules append events; the end runs the scenario."""

import sys
from collections.abc import Callable
from random import Random

from hypothesis import strategies
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from kvspec.generate.configs import draw_config
from kvspec.generate.events import FEATURE_EVENTS, ScenarioBuilder
from kvspec.generate.mixes import draw_features
from kvspec.spec.features import Features
from kvspec.spec.scenario import Scenario
from kvspec.spec.sizes import ANY_SIZE, Sizes

# Hypothesis makes, records and replays every choice of these generators.
_RANDOM = strategies.randoms(use_true_random=False)


def machine(
    name: str, required: Features, optional: Features, check: Callable[[Scenario], None], sizes: Sizes = ANY_SIZE
) -> type[RuleBasedStateMachine]:
    """`name` keys Hypothesis's example database."""

    class Machine(RuleBasedStateMachine):
        @initialize(random=_RANDOM)
        def configure(self, random: Random) -> None:
            features = draw_features(random, optional, required)
            self.builder = ScenarioBuilder(draw_config(random, features, sizes), features, sizes)
            self.feature_events = [event for name, (event, _) in FEATURE_EVENTS.items() if name in features]
            self.builder.add(random)

        @rule(random=_RANDOM, event=strategies.sampled_from([ScenarioBuilder.add, ScenarioBuilder.step]))
        def add_or_step(self, random: Random, event: Callable[[ScenarioBuilder, Random], None]) -> None:
            event(self.builder, random)

        @precondition(lambda self: self.feature_events)
        @rule(random=_RANDOM)
        def feature_event(self, random: Random) -> None:
            random.choice(self.feature_events)(self.builder, random)

        def teardown(self) -> None:
            # Hypothesis also tears down the examples that it abandons half way.
            if hasattr(self, "builder") and sys.exception() is None:
                check(self.builder.scenario())

    Machine.__name__ = name
    return Machine
