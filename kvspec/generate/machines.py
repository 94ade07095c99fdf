"""Hypothesis state machines over the walker's vocabulary. Rules append events; the end runs the scenario."""

import sys
from collections.abc import Callable
from random import Random

from hypothesis import strategies
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from kvspec.generate.configs import draw_config
from kvspec.generate.events import INTERJECTIONS, Draft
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
        draft: Draft | None = None

        @initialize(random=_RANDOM)
        def configure(self, random: Random) -> None:
            features = draw_features(random, optional, required)
            self.draft = Draft(draw_config(random, features, sizes), features, sizes)
            self.interjections = [event for name, (event, _) in INTERJECTIONS.items() if name in features]
            self.draft.add(random)

        @rule(random=_RANDOM, event=strategies.sampled_from([Draft.add, Draft.step]))
        def add_or_step(self, random: Random, event: Callable[[Draft, Random], None]) -> None:
            assert self.draft
            event(self.draft, random)

        @precondition(lambda self: self.interjections)
        @rule(random=_RANDOM)
        def interject(self, random: Random) -> None:
            assert self.draft
            random.choice(self.interjections)(self.draft, random)

        def teardown(self) -> None:
            # Hypothesis also tears down the examples that it abandons half way.
            if self.draft and sys.exception() is None:
                check(self.draft.scenario())

    Machine.__name__ = name
    return Machine
