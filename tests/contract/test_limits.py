import pytest
from histories import RUNNING, history_of, issue, keys
from support import add

from kvspec import Work
from kvspec.contract import limits
from kvspec.contract.request import Chunk
from kvspec.spec.trace import (
    Scheduled,
    WasReset,
)


@pytest.mark.parametrize(("count", "drafts", "is_legal"), [(3, 2, True), (2, 2, False), (4, 3, False)])
def test_drafts_need_a_token_before_them_and_keep_their_limit(count, drafts, is_legal):
    history = history_of(add("a", 10), declared={"drafts": 2})
    span = Chunk(history.requests["a"], Work("a", 10, count, drafts), 10)
    assert keys(limits.request_limits(history.layout, span)) == ["step-limits:drafts"] * (not is_legal)


def test_a_last_prompt_token_counts_toward_a_budget_that_leaves_out_decodes():
    history = history_of(
        add("a", 10), add("b", 10), declared={"budget_counts_decodes": False}, a=RUNNING | {"computed": 9}
    )
    step = Scheduled([Work("a", 9, 1), Work("b", 0, 8, admitted=True)], 0)
    assert keys(limits.batch_limits(history, step)) == ["step-limits:budget"]


@pytest.mark.parametrize(
    ("newcomers", "unseated", "broken"), [("b", [], []), ("bc", [], ["step-limits:seats"]), ("bc", ["a"], [])]
)
def test_a_resets_victim_keeps_its_seat_until_the_worker_hears(newcomers, unseated, broken):
    history = history_of(*(add(name, 4) for name in "abc"), declared={"worker_keeps_seats": True}, a=RUNNING)
    history.enter(WasReset(True, ["a"]))
    issue(history, Scheduled([], 0, unseated=unseated))
    step = Scheduled([Work(name, 0, 4, admitted=True) for name in newcomers], 0)
    assert keys(limits.batch_limits(history, step)) == broken


def test_the_drafters_share_counts_toward_the_budget_and_is_named():
    history = history_of(add("a", 4), add("b", 4), declared={"draft_slots": 1})
    steps = (Scheduled([Work("a", 0, 3, admitted=True), Work("b", 0, count, admitted=True)], 0) for count in (3, 4))
    assert [[each.message for each in limits.batch_limits(history, step)] for step in steps] == [
        [],
        ["a step takes 7 tokens and its drafter 2 more, over token_budget 8"],
    ]
