"""Roomy scenarios, by feature. They show what an engine has, and warm it up before any clock runs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kvspec.spec.config import Config, Group
from kvspec.spec.scenario import Add, Event, Grammar, Pause, Reset, Scenario
from kvspec.spec.trace import NotStarted, Outcome

_FULL, _REQUEST = Group("full"), Add("control", (("text", 2),))


def _with(*events: Event, **knobs: Any) -> Scenario:
    return Scenario(Config(**knobs), events)


CONTROLS: dict[str, tuple[Scenario, ...]] = {
    "prefix-cache": (_with(prefix_cache=True),),
    "window": (_with(groups=(Group("window", 32),)), _with(groups=(_FULL, Group("window", 32)))),
    "chunked-local": (_with(groups=(Group("chunked-local", 32),)),),
    "mamba": (_with(groups=(_FULL, Group("mamba"))), _with(groups=(Group("mamba"),))),
    "priority": (_with(priority=True),),
    "abort": (_with(),),
    "async": (_with(async_steps=True),),
    "spec-decode": tuple(_with(drafter=drafter, drafts=2) for drafter in ("ngram", "eagle", "draft-model")),
    "watermark": (_with(watermark_percent=10),),
    "connector": (_with(connector="both"),),
    "pause": (_with(Pause()),),
    "reset": (_with(Reset()),),
    "encoder": (_with(encoder="prompt", media_size=16),),
    "encoder-decoder": (_with(encoder="cross", media_size=16, chunked_prefill=False),),
    "lora": (_with(max_adapters=1),),
    "streaming": (_with(replace(_REQUEST, streaming=True)),),
    "pooling": (_with(pooling=True),),
    "grammar": (_with(replace(_REQUEST, grammar=Grammar())),),
    "pipeline": (_with(pipeline_stages=2),),
}
"""An engine has a feature if it starts on any of these, and takes its events."""


def why_lacking(feature: str, run: Callable[[Scenario], Outcome]) -> str | None:
    """None if the engine has the feature. All its controls are run either way, for the warm-up."""
    outcomes = list(map(run, CONTROLS[feature]))
    failures = [outcome for outcome in outcomes if isinstance(outcome, NotStarted)]
    return failures[0].reason if len(failures) == len(outcomes) else None
