"""The features that a scenario can use. Paged blocks, a finite pool and preemption are always there."""

from collections.abc import Iterable

from kvspec.spec.config import Config
from kvspec.spec.errors import KvspecError
from kvspec.spec.scenario import Abort, Scenario

Features = frozenset[str]

FEATURES = ("prefix-cache", "window", "chunked-local", "mamba", "priority", "abort", "async", "spec-decode")


def parse_features(names: Iterable[str]) -> Features:
    features = frozenset(name.strip() for name in names) - {""}
    if unknown := features.difference(FEATURES):
        raise KvspecError(f"unknown feature {min(unknown)!r}; the features are {', '.join(FEATURES)}")
    return features


def features_of(scenario: Scenario) -> Features:
    config = scenario.config
    switches = {
        "prefix-cache": config.prefix_cache,
        "priority": config.priority,
        "async": config.async_steps,
        "spec-decode": config.drafts > 0,
        "abort": any(isinstance(event, Abort) for event in scenario.events),
    }
    kinds = {group.kind for group in config.groups if group.kind != "full"}
    return frozenset(name for name, on in switches.items() if on) | kinds


def options_of(config: Config) -> frozenset[str]:
    """The settings that change which rules apply, without being features."""
    switches = {
        "whole-prompts": not config.chunked_prefill,
        "threshold": config.long_prefill_threshold > 0,
        "pool-override": config.pool_override > 0,
        "full-prompt-reserve": config.reserve_full_prompt,
        "lookahead": config.lookahead > 0,
        "draft-slots": config.draft_slots > 0,
    }
    return frozenset(name for name, on in switches.items() if on)
