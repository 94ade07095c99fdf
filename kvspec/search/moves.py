"""The simplifications that the shrinker tries. Knobs move toward their roomy defaults, not toward zero."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from kvspec.search.configs import blocks_for_one_request
from kvspec.spec.arithmetic import blocks_for
from kvspec.spec.config import Config, Group
from kvspec.spec.scenario import REPLY, Abort, Add, Event, Scenario, Step

ROOMY = Config()


@dataclass(frozen=True)
class Dial:
    """A number in a scenario, and the value at which it would be simplest."""

    value: int
    goal: int
    set: Callable[[int, Scenario], Scenario]


def drop_events(scenario: Scenario) -> Iterator[Scenario]:
    events = scenario.events
    for add in scenario.requests if len(scenario.requests) > 1 else ():
        yield replace(scenario, events=(add,))
    for index, event in reversed(list(enumerate(events))):
        rest = events[:index] + events[index + 1 :]
        if isinstance(event, Add):
            rest = tuple(other for other in rest if other != Abort(event.request))
        yield replace(scenario, events=rest)


def drop_features(scenario: Scenario) -> Iterator[Scenario]:
    """Each goes with the pool as it is, and again with the pool as tight as it was."""
    config = scenario.config
    if config.block_size != ROOMY.block_size:
        yield _rescaled(scenario, ROOMY.block_size)
    for simpler in _simpler_configs(config):
        yield replace(scenario, config=simpler)
        pool = config.pool + blocks_for_one_request(simpler) - blocks_for_one_request(config)
        if 0 < pool <= ROOMY.pool_blocks and config.pool != ROOMY.pool_blocks:
            knob = "pool_override" if simpler.pool_override else "pool_blocks"
            yield _with_knob(knob, pool, replace(scenario, config=simpler))


def drop_details(scenario: Scenario) -> Iterator[Scenario]:
    events = scenario.events
    for index, event in enumerate(events):
        if isinstance(event, Add):
            plain = Add(event.request, event.prompt)
            for detail in ("stop_token", "salt", "drafting", "priority", "tied"):
                yield _with_field(index, detail, getattr(plain, detail), scenario)
            if len(event.prompt) > 1:
                yield _with_field(index, "prompt", event.prompt[:-1], scenario)
                yield _with_field(index, "prompt", ((event.prompt[0][0], event.prompt_length),), scenario)
            for entry in event.drafting:
                yield _with_field(index, "drafting", (entry,), scenario)
        elif isinstance(event, Step) and index and isinstance(earlier := events[index - 1], Step):
            merged = Step(earlier.times + event.times)
            yield replace(scenario, events=(*events[: index - 1], merged, *events[index + 1 :]))


def dials(scenario: Scenario) -> list[Dial]:
    found = []
    for index, event in enumerate(scenario.events):
        if isinstance(event, Add):
            found.append(Dial(event.max_tokens, 1, partial(_with_field, index, "max_tokens")))
        elif isinstance(event, Step):
            found.append(Dial(event.times, 1, partial(_with_field, index, "times")))
    config = scenario.config
    found.append(Dial(config.drafts, min(1, config.drafts), partial(_with_knob, "drafts")))
    runs = dict.fromkeys(run for add in scenario.requests for run in add.prompt)
    found += (Dial(run[1], 1, partial(_with_run_length, run)) for run in runs)
    for knob in ("token_budget", "pool_blocks"):
        found.append(Dial(getattr(config, knob), getattr(ROOMY, knob), partial(_with_knob, knob)))
    return found


def renamed(scenario: Scenario) -> Scenario:
    """Numbers the requests and segments that are left from 1."""
    requests = {add.request: f"r{number}" for number, add in enumerate(scenario.requests, 1)}
    segments = dict.fromkeys(name for add in scenario.requests for name, _ in add.prompt if name != REPLY)
    names = {name: f"text{number}" for number, name in enumerate(segments, 1)}

    def rename(event: Event) -> Event:
        if isinstance(event, Add):
            event = replace(event, prompt=tuple((names.get(name, name), length) for name, length in event.prompt))
        return event if isinstance(event, Step) else replace(event, request=requests.get(event.request, event.request))

    return replace(scenario, events=tuple(map(rename, scenario.events)))


def _simpler_configs(config: Config) -> Iterator[Config]:
    yield ROOMY
    yield replace(config, pool_blocks=ROOMY.pool_blocks, pool_override=0)
    yield replace(config, pool_blocks=config.pool, pool_override=0)
    for index, group in enumerate(config.groups):
        rest = config.groups[:index] + config.groups[index + 1 :]
        if rest:
            yield replace(config, groups=rest)
        if group.kind != "full" and Group("full") not in rest:
            yield replace(config, groups=(Group("full"), *rest))
    yield replace(config, drafter="none", drafts=0)
    if config.lookahead:
        yield replace(config, drafter="ngram")
        yield replace(config, drafter="eagle")
    switches = ("async_steps", "priority", "prefix_cache", "reserve_full_prompt", "chunked_prefill")
    for knob in (*switches, "long_prefill_threshold", "block_size", "token_budget", "max_model_len", "max_running"):
        if getattr(config, knob) != getattr(ROOMY, knob):
            yield replace(config, **{knob: getattr(ROOMY, knob)})


def _rescaled(scenario: Scenario, block: int) -> Scenario:
    """The same scenario in blocks of another size."""
    config = scenario.config

    def scale(tokens: int) -> int:
        whole, rest = divmod(tokens, config.block_size)
        return whole * block + blocks_for(rest * block, config.block_size)

    sizes: dict[str, Any] = {
        knob: scale(getattr(config, knob)) for knob in ("max_model_len", "token_budget", "long_prefill_threshold")
    }
    groups = tuple(Group(group.kind, scale(group.span)) for group in config.groups)
    events = (
        replace(event, prompt=tuple((name, scale(length)) for name, length in event.prompt))
        if isinstance(event, Add)
        else event
        for event in scenario.events
    )
    return Scenario(replace(config, groups=groups, block_size=block, **sizes), tuple(events))


def _with_knob(knob: str, value: Any, scenario: Scenario) -> Scenario:
    return replace(scenario, config=replace(scenario.config, **{knob: value}))


def _with_field(index: int, name: str, value: Any, scenario: Scenario) -> Scenario:
    events = scenario.events
    return replace(scenario, events=(*events[:index], replace(events[index], **{name: value}), *events[index + 1 :]))


def _with_run_length(run: tuple[str, int], length: int, scenario: Scenario) -> Scenario:
    """Changes the run in every prompt that has it, so that equal prompts stay equal."""
    for index, event in enumerate(scenario.events):
        if isinstance(event, Add):
            prompt = tuple((run[0], length) if each == run else each for each in event.prompt)
            scenario = _with_field(index, "prompt", prompt, scenario)
    return scenario
