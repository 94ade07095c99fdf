"""A situation is counted when it happens, and not on the near miss."""

import pytest
from support import REFERENCE, add, scenario

from kvspec.contract.situations import reachable_with
from kvspec.harness.fake_model import text_of
from kvspec.spec.config import Group
from kvspec.spec.scenario import REPLY, Abort, Grammar, Load, Step
from kvspec.subjects.verdict import examine

CACHED = {"prefix_cache": True}
DRAFTS = {"drafter": "eagle", "drafts": 2}
STOP = text_of((("a", 5), (REPLY, 1))).tokens[-1]


def after(first, second, **knobs):
    return scenario(first, Step(40), second, **knobs)


CASES = {
    "split-prompt": (scenario(add("a", 9), token_budget=8), scenario(add("a", 8), token_budget=8)),
    "full-budget": (scenario(add("a", 8), token_budget=8), scenario(add("a", 7), token_budget=8)),
    "model-length": (scenario(add("a", 252, 4)), scenario(add("a", 252, 3))),
    "stop-token": (scenario(add("a", 5, 9, stop_token=STOP)), scenario(add("a", 5))),
    "error": (scenario(add("a", 5, grammar=Grammar(1, True))), scenario(add("a", 5, grammar=Grammar(1)))),
    "prefix-hit": [after(add("a", 17), add("b", 17, segment=text), **CACHED) for text in "ab"],
    "hit-on-output": [
        scenario(add("b", 16, 40), add("a", size, 40), pool_blocks=6, max_model_len=64, **CACHED) for size in (15, 32)
    ],
    "shared-block": [scenario(add("a", 17, 9), Step(steps), add("b", 17, segment="a"), **CACHED) for steps in (2, 20)],
    "eviction": [
        after(add("a", size), add("b", 15, 9), pool_blocks=3, max_model_len=32, **CACHED) for size in (17, 15)
    ],
    "window-release": [scenario(add("a", 15, output), groups=(Group("window", 4),)) for output in (9, 3)],
    "priority-jump": [
        scenario(add("a", 5), add("b", 5, priority=priority), priority=True, max_running=1) for priority in (-1, 0)
    ],
    "rejected-draft": [scenario(add("a", 5, 9, drafting=((2, right),)), **DRAFTS) for right in (1, 2)],
    "start-runs-ahead": [
        scenario(add("a", 5, 9, drafting=((2, right),)), async_steps=True, **DRAFTS) for right in (0, 2)
    ],
    "abort-loading": [
        scenario(add("a", 20, 9, loads=(Load(tokens, 4),)), Step(), Abort("a"), connector="consumer")
        for tokens in (16, 0)
    ],
    "adapters-full": [scenario(add("a", 5, adapter="x"), max_adapters=most) for most in (1, 2)],
    "shared-item": [
        after(add("a", 9, media=("a",)), add("b", 9, segment=item, media=(item,)), encoder="prompt", media_size=9)
        for item in "ab"
    ],
    "three-in-flight": [scenario(add("a", 40), token_budget=8, pipeline_stages=stages) for stages in (3, 2)],
}


@pytest.mark.parametrize("name", CASES)
def test_a_situation_and_its_near_miss(name):
    results = [examine(REFERENCE, each) for each in CASES[name]]
    assert [(each.verdict, each.situations[name] > 0) for each in results] == [("holds", True), ("holds", False)]


def test_a_situation_is_expected_of_a_search_that_has_just_its_features():
    assert "prefix-hit" in reachable_with(frozenset({"prefix-cache"}))
    assert "state-hit" not in reachable_with(frozenset({"prefix-cache"}))
