"""Finds the settings that make a failing scenario hold, one knob at a time."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kvspec.spec.config import Config
from kvspec.spec.finding import Finding
from kvspec.spec.scenario import Scenario
from kvspec.subjects.verdict import Subject

MOST_TOKENS = 20_000
"""A larger scenario is not run another thirty times for this."""

_SIZES = ("token_budget", "long_prefill_threshold", "pool_blocks", "pool_override")
_SWITCHES = ("prefix_cache", "async_steps", "priority", "chunked_prefill", "whole_media", "reserve_full_prompt")


def with_remedies(subject: Subject, finding: Finding) -> Finding:
    if finding.sides or finding.key.endswith("spin") or finding.scenario.tokens > MOST_TOKENS:
        return finding
    return replace(finding, remedies=tuple(_remedies(subject, finding.scenario)))


def _remedies(subject: Subject, scenario: Scenario) -> Iterator[tuple[str, Any]]:
    config, roomy = scenario.config, Config()

    def holds(**knobs: Any) -> bool:
        with suppress(ValueError):
            return subject.examine(replace(scenario, config=replace(config, **knobs))).verdict == "holds"
        return False

    for knob in (knob for knob in _SIZES if getattr(config, knob) != getattr(roomy, knob)):
        failing = getattr(config, knob)
        holding = 4 * failing + 64 if knob.startswith("pool") else max(config.max_model_len, config.block_size)
        if holding > failing and holds(**{knob: holding}):
            while holding - failing > 1:
                middle = (failing + holding) // 2
                failing, holding = (failing, middle) if holds(**{knob: middle}) else (middle, holding)
            yield knob, holding
    for knob in (knob for knob in _SWITCHES if getattr(config, knob) != getattr(roomy, knob)):
        if holds(**{knob: getattr(roomy, knob)}):
            yield knob, getattr(roomy, knob)
    if config.drafts and holds(drafter="none", drafts=0):
        yield "drafts", 0
