"""Small changes to a scenario that has reached something new."""

from dataclasses import replace
from random import Random

from kvspec.generate.chance import chance, near
from kvspec.generate.events import Draft
from kvspec.spec.features import Features, features_of
from kvspec.spec.scenario import Add, Event, Scenario, Step
from kvspec.spec.sizes import Sizes


def mutated(random: Random, scenario: Scenario, allowed: Features, sizes: Sizes) -> Scenario:
    """It keeps the config and some of the events, at other times, and goes on from there afresh."""
    more = {name for name in ("abort", "pause", "reset") if chance(random, 15)}
    draft = Draft(scenario.config, (features_of(scenario) | more) & allowed, sizes)
    for event in scenario.events[: random.randint(1, len(scenario.events))]:
        draft.repeat(_nudged(random, event) if chance(random, 25) else event)
    draft.go_on(random, random.randint(1, 5))
    return draft.scenario()


def _nudged(random: Random, event: Event) -> Event:
    if isinstance(event, Step):
        return Step(near(random, event.times))
    return replace(event, max_tokens=near(random, event.max_tokens)) if isinstance(event, Add) else event
