"""Where the scenarios of a batch come from: a list, their numbers, or a guided walk."""

from collections.abc import Iterable
from random import Random
from typing import Protocol

from kvspec.generate.chance import chance
from kvspec.generate.configs import draw_config
from kvspec.generate.guide import Guide
from kvspec.generate.mixes import draw_features, required_by
from kvspec.generate.walker import Walker, draw_scenario, mutated
from kvspec.spec.features import Features
from kvspec.spec.finding import AnyFinding, AnyScenario
from kvspec.spec.scenario import Scenario
from kvspec.spec.sizes import SCENARIOS_PER_CONFIG, Sizes, habit, model_of
from kvspec.subjects.verdict import Examined

MUTANTS_PERCENT = 30
FEWEST_PARENTS = 20


class Source(Protocol):
    def scenario(self) -> AnyScenario | None: ...

    def note(self, result: Examined[AnyFinding]) -> None:
        """What became of the latest scenario. Most sources take no notice."""
        return


class Listed(Source):
    def __init__(self, scenarios: Iterable[AnyScenario]) -> None:
        self.scenarios = iter(list(scenarios))

    def scenario(self) -> AnyScenario | None:
        return next(self.scenarios, None)


class Numbered(Source):
    """Each scenario depends on the seed, its number and the parents, and on no result."""

    def __init__(self, seed: int, numbers: range, allowed: Features, sizes: Sizes, parents: Guide) -> None:
        self.seed, self.numbers, self.allowed, self.sizes, self.parents = seed, iter(numbers), allowed, sizes, parents

    def scenario(self) -> Scenario | None:
        if (number := next(self.numbers, None)) is None:
            return None
        random = Random(f"{self.seed} scenario {number}")
        if mutant := _mutant(random, self.parents, self.allowed, self.sizes):
            return mutant
        for_config = Random(f"{self.seed} config {number // max(1, habit(self.sizes, SCENARIOS_PER_CONFIG))}")
        features = draw_features(for_config, self.allowed, required_by(self.sizes))
        return draw_scenario(random, draw_config(for_config, features, self.sizes), features, self.sizes)


class Guided(Source):
    def __init__(self, walker: Walker, guide: Guide) -> None:
        self.walker, self.guide = walker, guide

    def scenario(self) -> Scenario:
        walker = self.walker
        return _mutant(walker.random, self.guide, walker.allowed, walker.sizes) or walker.scenario()

    def note(self, result: Examined[AnyFinding]) -> None:
        self.walker.note(result)


def _mutant(random: Random, guide: Guide, allowed: Features, sizes: Sizes) -> Scenario | None:
    if len(guide.kept) < FEWEST_PARENTS or not chance(random, MUTANTS_PERCENT):
        return None
    parent, model = guide.pick(random), model_of(sizes)
    # A corpus may have been kept by a search on other groups.
    return None if model and parent.config.groups != model.groups else mutated(random, parent, allowed, sizes)
