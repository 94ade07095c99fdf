import pytest
from histories import RUNNING, history_of, issue, keys, started
from support import add

from kvspec import GroupLayout, Work
from kvspec.contract import preemption
from kvspec.harness.media import Item
from kvspec.spec.trace import (
    Loading,
    Scheduled,
    Traffic,
)

NEEDLESS, FUTILE = ["no-thrash:needless-preemption"], ["no-thrash:futile-preemption"]


@pytest.mark.parametrize(("retained", "is_futile"), [((), False), ((1,), False), ((1, 2), True)])
def test_only_a_second_victim_that_frees_nothing_is_futile(retained, is_futile):
    history = history_of(*(add(name, 10) for name in "abc"), b={"held": ((1,),)}, c={"held": ((2,),)})
    history.holders.update((1, 2))
    step = Scheduled([], 0, preempted=["b", "c"], refused=["a", "a"], retained=retained)
    assert keys(preemption.no_thrash(history, step)) == ["no-thrash:futile-preemption"] * is_futile


@pytest.mark.parametrize(
    ("good_end", "victim", "broken"), [(0, "a", []), (0, "b", []), (0, "c", NEEDLESS), (16, "a", NEEDLESS)]
)
def test_a_failed_load_is_a_reason_to_preempt_those_that_have_its_blocks(good_end, victim, broken):
    load = Loading("a", 0, 16, good_end, True, ((1, 2),))
    history = started(*(add(name, 20) for name in "abc"), blocks={"c": (4, 5)})
    tables = {"a": ((1, 2),), "b": ((1, 3),)}
    work = [Work(name, 16, 4, admitted=True, new_blocks=blocks) for name, blocks in tables.items()]
    issue(history, Scheduled(work, 0, tables, traffic=Traffic([load], [load])))
    assert keys(preemption.no_thrash(history, Scheduled([], 9, preempted=[victim]))) == broken
    issue(history, Scheduled([Work(victim, 0, 20)], 0))
    assert keys(preemption.no_thrash(history, Scheduled([], 9, preempted=[victim]))) == NEEDLESS


@pytest.mark.parametrize(
    ("order", "priority", "broken"), [("priority", -1, []), ("priority", 0, NEEDLESS), ("fcfs", -1, NEEDLESS)]
)
def test_a_more_urgent_request_may_take_the_place_of_a_running_one(order, priority, broken):
    history = started(add("a", 9), add("b", 9, priority=priority), blocks={"a": (1,)}, policy=order)
    assert (
        keys(preemption.no_thrash(history, Scheduled([Work("b", 0, 9, admitted=True)], 9, preempted=["a"]))) == broken
    )


@pytest.mark.parametrize(("free", "served", "broken"), [(1, True, []), (2, True, NEEDLESS), (2, False, [])])
def test_one_refusal_may_take_as_many_victims_as_it_needs(free, served, broken):
    history = started(add("a", 99), add("b", 9), add("c", 20), blocks={"a": (1,), "b": (2,), "c": (3, 4)})
    step = Scheduled([Work("a", 16, 32)] if served else [], free, preempted=["b", "c"], refused=["a"])
    assert keys(preemption.no_thrash(history, step)) == broken


@pytest.mark.parametrize(("prompt", "broken"), [(32, FUTILE), (33, [])])
def test_a_second_victim_whose_free_is_deferred_is_futile_only_if_the_first_will_do(prompt, broken):
    history = started(add("a", prompt), add("b", 9), add("c", 9), blocks={"a": (1,), "b": (2,), "c": (3,)})
    step = Scheduled([], 0, preempted=["b", "c"], refused=["a", "a"], retained=(2, 3))
    assert keys(preemption.no_thrash(history, step)) == broken


@pytest.mark.parametrize(("free", "broken"), [(4, []), (5, NEEDLESS)])
def test_victims_may_restore_the_watermark_too(free, broken):
    history = started(add("a", 99), add("b", 9), add("c", 20), blocks={"a": (1,), "b": (2,), "c": (3, 4)}, watermark=3)
    assert (
        keys(preemption.no_thrash(history, Scheduled([Work("a", 16, 32)], free, preempted=["b", "c"], refused=["a"])))
        == broken
    )


@pytest.mark.parametrize(("computed", "broken"), [(4, NEEDLESS), (5, []), (7, []), (8, NEEDLESS)])
def test_a_request_that_is_inside_an_item_may_be_preempted_for_room_in_the_encoder_cache(computed, broken):
    history = history_of(add("a", 10), a=RUNNING | {"computed": computed, "items": [Item("x", "x", 4, 4)]})
    assert keys(preemption.no_thrash(history, Scheduled([], 9, preempted=["a"]))) == broken


@pytest.mark.parametrize(
    ("declared", "needed"),
    [
        ({}, 1),
        ({"drafts": 2}, 3),
        ({"drafts": 2, "lookahead": 2}, 5),
        ({"drafts": 2, "steps_in_flight": 2, "token_budget": 4}, 4),
        ({"drafts": 2, "groups": (GroupLayout("mamba", 16),)}, 3),
    ],
)
def test_a_decode_may_need_blocks_for_its_drafts_and_its_lookahead(declared, needed):
    def verdict(freed):
        blocks = {"a": (0,), "b": tuple(range(1, 1 + freed)), "c": tuple(range(10, 20))}
        history = started(
            *(add(name, 1) for name in "abc"), blocks=blocks, **{"groups": (GroupLayout("full", 1),)} | declared
        )
        step = Scheduled([], 0, preempted=["b", "c"], refused=["a"], retained=tuple(range(1, 20)))
        return keys(preemption.no_thrash(history, step))

    assert [verdict(needed - 1), verdict(needed)] == [[], FUTILE]
