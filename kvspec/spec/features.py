"""The features that a scenario can use. Paged blocks, a finite pool and preemption are always there."""

from collections.abc import Iterable

from kvspec.spec.config import Config
from kvspec.spec.errors import KvspecError
from kvspec.spec.scenario import Abort, Pause, Reset, Scenario

Features = frozenset[str]

FEATURES = (
    *("prefix-cache", "window", "chunked-local", "mamba", "priority", "abort", "async", "spec-decode", "watermark"),
    *(
        "connector",
        "pause",
        "reset",
        "encoder",
        "encoder-decoder",
        "lora",
        "streaming",
        "pooling",
        "grammar",
        "pipeline",
    ),
)


def parse_features(names: Iterable[str], offered: tuple[str, ...] = FEATURES) -> Features:
    features = frozenset(name.strip() for name in names) - {""}
    if unknown := features.difference(offered):
        raise KvspecError(f"unknown feature {min(unknown)!r}; the features are {', '.join(offered)}")
    return features


def features_of(scenario: Scenario) -> Features:
    config, events = scenario.config, set(map(type, scenario.events))
    switches = {
        "prefix-cache": config.prefix_cache,
        "priority": config.priority,
        "async": config.async_steps,
        "spec-decode": config.drafts > 0,
        "watermark": config.watermark_percent > 0,
        "connector": config.connector != "none",
        "encoder": config.encoder == "prompt",
        "encoder-decoder": config.encoder == "cross",
        "lora": config.max_adapters > 0,
        "pooling": config.pooling,
        "pipeline": config.pipeline_stages > 1,
        "abort": Abort in events,
        "pause": Pause in events,
        "reset": Reset in events,
        "streaming": any(add.streaming for add in scenario.requests),
        "grammar": any(add.grammar for add in scenario.requests),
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
        "whole-media": config.whole_media,
    }
    arguments = (name.lstrip("-").replace("_", "-") for name in config.engine_args)
    return frozenset(name for name, on in switches.items() if on).union(arguments)
