"""A policy clause holds for every correct scheduler, and not only for those that decide as vLLM does."""

import pytest
from support import add

from kvspec import Config, Work, plain_layout
from kvspec.contract import fairness, preemption, watermark
from kvspec.contract.history import History
from kvspec.spec.finding import key_of
from kvspec.spec.trace import Arrived, Loading, Scheduled, Settled, Traffic

NEEDLESS = ["no-thrash:needless-preemption"]


def started(*requests, blocks=None, traffic=None, **declared):
    """Each request named in `blocks` has been given those, and has computed as much of its prompt as they hold."""
    history = History(plain_layout(Config(pool_blocks=16), **{"policy": "fcfs"} | declared))
    for time, request in enumerate(requests):
        history.enter(Arrived(request, time))
    held = {name: (table,) for name, table in blocks.items()}
    work = [
        Work(name, 0, min(history.requests[name].prompt, 16 * len(tables[0])), admitted=True, new_blocks=tables)
        for name, tables in held.items()
    ]
    issue(history, Scheduled(work, 0, held, traffic=traffic or Traffic()))
    return history


def issue(history, step):
    history.enter_step(step, history.chunks(step))
    history.enter(Settled([]))


def keys(check, history, step):
    return [key_of(each) for each in check(history, step)]


@pytest.mark.parametrize(
    ("good_end", "victim", "broken"), [(0, "a", []), (0, "b", []), (0, "c", NEEDLESS), (16, "a", NEEDLESS)]
)
def test_a_failed_load_is_a_reason_to_preempt_those_that_have_its_blocks(good_end, victim, broken):
    load = Loading("a", 0, 16, good_end, True, ((1, 2),))
    history = started(*(add(name, 20) for name in "abc"), blocks={"c": (4, 5)})
    tables = {"a": ((1, 2),), "b": ((1, 3),)}
    work = [Work(name, 16, 4, admitted=True, new_blocks=blocks) for name, blocks in tables.items()]
    issue(history, Scheduled(work, 0, tables, traffic=Traffic([load], [load])))
    assert keys(preemption.no_thrash, history, Scheduled([], 9, preempted=[victim])) == broken
    issue(history, Scheduled([Work(victim, 0, 20)], 0))
    assert keys(preemption.no_thrash, history, Scheduled([], 9, preempted=[victim])) == NEEDLESS


@pytest.mark.parametrize(
    ("order", "priority", "broken"), [("priority", -1, []), ("priority", 0, NEEDLESS), ("fcfs", -1, NEEDLESS)]
)
def test_a_more_urgent_request_may_take_the_place_of_a_running_one(order, priority, broken):
    history = started(add("a", 9), add("b", 9, priority=priority), blocks={"a": (1,)}, policy=order)
    assert (
        keys(preemption.no_thrash, history, Scheduled([Work("b", 0, 9, admitted=True)], 9, preempted=["a"])) == broken
    )


@pytest.mark.parametrize(("free", "served", "broken"), [(1, True, []), (2, True, NEEDLESS), (2, False, [])])
def test_one_refusal_may_take_as_many_victims_as_it_needs(free, served, broken):
    history = started(add("a", 99), add("b", 9), add("c", 20), blocks={"a": (1,), "b": (2,), "c": (3, 4)})
    step = Scheduled([Work("a", 16, 32)] if served else [], free, preempted=["b", "c"], refused=["a"])
    assert keys(preemption.no_thrash, history, step) == broken


@pytest.mark.parametrize(("prompt", "broken"), [(32, ["no-thrash:futile-preemption"]), (33, [])])
def test_a_second_victim_whose_free_is_deferred_is_futile_only_if_the_first_will_do(prompt, broken):
    history = started(add("a", prompt), add("b", 9), add("c", 9), blocks={"a": (1,), "b": (2,), "c": (3,)})
    step = Scheduled([], 0, preempted=["b", "c"], refused=["a", "a"], retained=(2, 3))
    assert keys(preemption.no_thrash, history, step) == broken


@pytest.mark.parametrize(
    ("prompt", "refused", "declared", "broken"),
    [
        (16, ["a"], {}, ["fairness:passed-over"]),
        (17, ["a"], {}, []),
        (16, [], {}, []),
        (16, ["a"], {"max_running": 1}, []),
    ],
)
def test_a_turn_is_owed_only_in_a_step_of_that_phase_which_made_room(prompt, refused, declared, broken):
    history = started(
        add("a", 16, 9), add("b", prompt, 9), add("c", 9), blocks={"a": (1,), "b": (2,), "c": (3,)}, **declared
    )
    assert (
        keys(fairness.none_is_passed_over, history, Scheduled([Work("a", 16, 1)], 0, preempted=["c"], refused=refused))
        == broken
    )


@pytest.mark.parametrize(
    ("held", "broken"),
    [({"b": ((2, 3),)}, ["watermark:reserve"]), ({"a": ((1, 4),), "b": ((2, 3),)}, []), ({}, [])],
    ids=["it takes the block", "a running request does", "a load has brought all its blocks"],
)
def test_only_an_admission_that_takes_a_block_of_the_reserve_breaks_the_watermark(held, broken):
    history = started(add("a", 16, 9), add("b", 17), blocks={"a": (1,)}, watermark=3)
    issue(history, Scheduled([], 0, {"b": ((2,),)}))
    assert keys(watermark.reserve_is_left, history, Scheduled([Work("b", 16, 1, admitted=True)], 2, held)) == broken
