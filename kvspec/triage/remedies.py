"""Finds the settings that make a failing scenario hold, one knob at a time."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kvspec.spec.config import Config
from kvspec.spec.finding import Finding
from kvspec.spec.scenario import Scenario
from kvspec.subjects.verdict import Subject
from kvspec.triage.stand_in import StandIn
from kvspec.triage.triage import Triage

MOST_TOKENS = 20_000
"""A larger scenario is not run another thirty times for this."""

_SIZES = ("token_budget", "long_prefill_threshold", "pool_blocks", "pool_override")
_SWITCHES = ("prefix_cache", "async_steps", "priority", "chunked_prefill", "whole_media", "reserve_full_prompt")


def with_remedies(subject: Subject, finding: Finding) -> Finding:
    if finding.sides or finding.key.endswith("spin") or finding.scenario.tokens > MOST_TOKENS:
        return finding
    stand_in = subject.stand_in(finding) if isinstance(subject, Triage) else None
    return replace(finding, remedies=tuple(_remedies(subject, finding.scenario, stand_in)))


def _remedies(subject: Subject, scenario: Scenario, stand_in: StandIn | None) -> Iterator[tuple[str, Any]]:
    """A profile that has the failure says what is worth trying. Only the engine says what holds."""
    config, roomy = scenario.config, Config()

    def may_hold(**knobs: Any) -> bool:
        with suppress(ValueError):
            return not (stand_in and stand_in.fails(replace(scenario, config=replace(config, **knobs))))
        return False

    def holds(**knobs: Any) -> bool:
        with suppress(ValueError):
            changed = replace(scenario, config=replace(config, **knobs))
            return may_hold(**knobs) and subject.examine(changed).verdict == "holds"
        return False

    for knob in (knob for knob in _SIZES if getattr(config, knob) != getattr(roomy, knob)):
        failing = getattr(config, knob)
        holding = 4 * failing + 64 if knob.startswith("pool") else max(config.max_model_len, config.block_size)
        if holding > failing and holds(**{knob: holding}):
            guess = _least(may_hold if stand_in else holds, knob, failing, holding)
            yield knob, guess if not stand_in or holds(**{knob: guess}) else _least(holds, knob, guess, holding)
    for knob in (knob for knob in _SWITCHES if getattr(config, knob) != getattr(roomy, knob)):
        if holds(**{knob: getattr(roomy, knob)}):
            yield knob, getattr(roomy, knob)
    if config.drafts and holds(drafter="none", drafts=0):
        yield "drafts", 0


def _least(holds: Callable[..., bool], knob: str, failing: int, holding: int) -> int:
    while holding - failing > 1:
        middle = (failing + holding) // 2
        failing, holding = (failing, middle) if holds(**{knob: middle}) else (middle, holding)
    return holding
