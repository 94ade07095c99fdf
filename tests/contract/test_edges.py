"""Each case stands on one side of a clause's edge, in a trace that is written out."""

from dataclasses import replace

import pytest
from support import add

from kvspec import Config, Output, Work, plain_layout
from kvspec.contract import fairness, ledger, limits, liveness, pause, preemption
from kvspec.contract.accesses import accesses_are_right
from kvspec.contract.history import History
from kvspec.contract.request import Chunk
from kvspec.contract.transfers import Transfers
from kvspec.spec.config import Group
from kvspec.spec.finding import key_of
from kvspec.spec.scenario import Grammar
from kvspec.spec.trace import Access, Arrived, Idle, Loading, Scheduled, Settled, Traffic

RUNNING = {"running": True, "was_admitted": True}
DECODING = RUNNING | {"computed": 10, "delivered": 1}
MAMBA = plain_layout(Config(groups=(Group("mamba"),))).groups


def history_of(*requests, declared=None, **states):
    history = History(plain_layout(Config(token_budget=8, max_running=2), **{"policy": "fcfs"} | (declared or {})))
    for time, request in enumerate(requests):
        history.enter(Arrived(request, 0 if request.tied else time))
        vars(history.requests[request.request]).update(states.get(request.request, {}))
    return history


def issue(history, step, settles=True):
    history.enter_step(step, history.chunks(step))
    if settles:
        history.enter(Settled([]))


def keys(violations):
    return [key_of(each) for each in violations]


@pytest.mark.parametrize(
    ("refused", "states", "key"),
    [
        ([], {}, "progress:zero-tokens"),
        (["a"], {"b": RUNNING | {"held": ((1,),)}}, "progress:never-fits"),
        (["a"], {"a": {"held": ((1,),)}}, "progress:never-fits:parked"),
        (["a"], {"b": {"held": ((1,),)}}, "progress:never-fits:behind-parked"),
    ],
)
def test_four_empty_steps_are_allowed_and_a_fifth_is_not(refused, states, key):
    history, empty, seen = history_of(add("a", 10), add("b", 10), **states), Scheduled([], 0, refused=refused), []
    for _ in range(5):
        issue(history, empty)
        seen.append(keys(liveness.progress(history, empty)))
    assert seen == [[], [], [], [], [key]]


@pytest.mark.parametrize("step", [Scheduled([Work("a", 0, 1)], 0), Scheduled([], 0, traffic=Traffic(is_busy=True))])
def test_work_or_a_transfer_starts_the_count_again(step):
    history = history_of(add("a", 10))
    issue(history, Scheduled([], 0))
    issue(history, step)
    assert history.empty_steps == 0


@pytest.mark.parametrize(("fails", "waits_for"), [(False, None), (True, "grammar")])
def test_a_request_waits_for_its_grammar_until_that_compiles(fails, waits_for):
    history = history_of(add("a", 10, grammar=Grammar(2, fails)))
    issue(history, Scheduled([], 0, traffic=Traffic(compiled=["a"])))
    assert history.requests["a"].waits_for == waits_for


@pytest.mark.parametrize(
    ("first", "second", "states", "order", "is_unfair"),
    [
        ({}, {}, {}, "fcfs", True),
        ({}, {}, {"b": {"was_admitted": True}}, "fcfs", False),
        ({}, {}, {}, "priority", True),
        ({}, {}, {"b": {"was_admitted": True}}, "priority", False),
        ({}, {"priority": 1}, {"b": {"was_admitted": True}}, "priority", True),
        ({}, {"tied": True}, {}, "priority", False),
        ({}, {"adapter": "x"}, {}, "fcfs", True),
        ({}, {"adapter": "x"}, {"a": {"was_admitted": True}}, "fcfs", False),
        ({"adapter": "x"}, {}, {}, "fcfs", True),
        ({"adapter": "x"}, {"adapter": "x"}, {}, "fcfs", True),
        ({"adapter": "x"}, {"adapter": "y"}, {}, "fcfs", False),
    ],
)
def test_who_may_be_admitted_ahead_of_an_earlier_request(first, second, states, order, is_unfair):
    history = history_of(
        add("a", 10, **first), add("b", 10, **second), declared={"max_adapters": 1, "policy": order}, **states
    )
    step = Scheduled([Work("b", 0, 1, admitted=True)], 0)
    assert keys(fairness.none_is_overtaken(history, step)) == ["fairness:overtaken"] * is_unfair
    history.pause = "wait"
    assert not keys(fairness.none_is_overtaken(history, step))


@pytest.mark.parametrize(("loaded", "is_unfair"), [("ab", True), ("ba", False)])
def test_loaded_requests_keep_the_order_of_their_loads(loaded, is_unfair):
    history, loads = history_of(add("a", 10), add("b", 10)), [Loading(name, 0, 8, 8, False, ()) for name in loaded]
    issue(history, Scheduled([], 0, traffic=Traffic(loads, loads)))
    assert bool(keys(fairness.none_is_overtaken(history, Scheduled([Work("b", 8, 1, admitted=True)], 0)))) == is_unfair


def is_passed_over(request, state, tokens=1, in_flight=False, **declared):
    history = history_of(request, add("b", 10), add("victim", 10), declared=declared, a=state, b=state)
    history.work_by_step += [{"a": Work("a", 9, 1)}] * in_flight
    return bool(
        keys(
            fairness.none_is_passed_over(
                history, Scheduled([Work("b", 0, tokens)], 0, preempted=["victim"], refused=["b"])
            )
        )
    )


def test_a_request_is_owed_its_turn_while_there_is_budget():
    assert [is_passed_over(add("a", 10, 5), DECODING, tokens) for tokens in (7, 8)] == [True, False]
    assert [is_passed_over(add("a", 10, 5), DECODING, tokens, draft_slots=1) for tokens in (5, 6)] == [True, False]


def test_a_request_is_not_owed_a_turn_that_something_could_hold_back():
    request, aligned = add("a", 10, 5), {"groups": MAMBA, "prefix_cache": True}
    assert not is_passed_over(request, DECODING | {"may_rewind": True})
    assert is_passed_over(request, DECODING | {"computed": 9})
    assert not is_passed_over(request, DECODING | {"computed": 9}, whole_prompts=True)
    assert [is_passed_over(request, DECODING | {"computed": at}, **aligned) for at in (9, 10)] == [False, True]
    streaming = replace(request, streaming=True)
    assert (is_passed_over(streaming, DECODING), is_passed_over(streaming, DECODING, groups=MAMBA)) == (True, False)


def test_a_request_is_not_owed_a_turn_if_its_step_in_flight_may_be_its_last():
    def is_owed(max_tokens, **declared):
        return is_passed_over(add("a", 10, max_tokens), DECODING, in_flight=True, **declared)

    assert [is_owed(2), is_owed(3), is_owed(4, drafts=2), is_owed(5, drafts=2)] == [False, True, False, True]
    assert not is_owed(9, pipeline_stages=2)


@pytest.mark.parametrize(("retained", "is_futile"), [((), False), ((1,), False), ((1, 2), True)])
def test_only_a_second_victim_that_frees_nothing_is_futile(retained, is_futile):
    history = history_of(*(add(name, 10) for name in "abc"), b={"held": ((1,),)}, c={"held": ((2,),)})
    history.holders.update((1, 2))
    step = Scheduled([], 0, preempted=["b", "c"], refused=["a", "a"], retained=retained)
    assert keys(preemption.no_thrash(history, step)) == ["no-thrash:futile-preemption"] * is_futile


@pytest.mark.parametrize(
    ("mode", "state", "is_allowed"),
    [
        ("keep", RUNNING, False),
        ("wait", RUNNING, True),
        ("wait", {"was_admitted": True}, True),
        ("wait", {}, False),
        ("wait", {"waited_for": {"load"}}, True),
    ],
)
def test_what_a_pause_allows(mode, state, is_allowed):
    history = history_of(add("a", 10), a=state)
    history.pause = mode
    assert keys(pause.step_is_allowed(history, Scheduled([Work("a", 0, 1)], 0))) == ["pause:scheduled"] * (
        not is_allowed
    )


def test_a_wait_is_over_for_a_loaded_request_that_has_lost_its_blocks():
    history = history_of(add("a", 10), a={"waited_for": {"load"}})
    history.pause = "wait"
    assert not keys(pause.wait_is_over(history, Idle()))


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


def test_an_error_needs_a_failed_load_even_where_failures_end_requests():
    history = history_of(add("a", 10), declared={"load_failure": "fail"})
    assert keys(ledger.outputs(history, Settled([Output("a", [], "error")], ends_step=False))) == ["ledger:ending"]


@pytest.mark.parametrize("settled", [0, 1, 2])
@pytest.mark.parametrize("user", [0, 1])
def test_a_load_races_only_with_steps_that_have_not_settled(user, settled):
    history = history_of(add("a", 10), a={"held": ((3,),)})
    transfers = Transfers(history)
    for number in range(2):
        issue(history, step := Scheduled([], 0), settles=False)
        assert not keys(transfers.check(step, [([3], [0])] * (number == user)))
    for _ in range(settled):
        history.enter(Settled([]))
    step = Scheduled([], 0, traffic=Traffic(loads=[Loading("a", 0, 8, 8, False, ((3,),))]))
    issue(history, step, settles=False)
    assert keys(transfers.check(step, [])) == ["kv-lifetime:load-race"] * (user >= settled)


@pytest.mark.parametrize(
    ("kind", "first", "read", "broken"),
    [
        ("full", 0, [1, 2, 3, 4, 5], []),
        ("full", 0, [1, 2, 3, 4, 0], ["kv-content:wrong-kv:full"]),
        ("full", 0, [1, 2, 3, 4, 5, 6], ["kv-content:wrong-kv:full"]),
        ("mamba", 3, [4], []),
        ("mamba", 3, [3], ["kv-content:wrong-state:mamba"]),
    ],
)
def test_a_step_may_read_its_own_token_back_but_nothing_wrong_or_later(kind, first, read, broken):
    history = history_of(add("a", 10), declared={"groups": MAMBA} if kind == "mamba" else {})
    state = history.requests["a"]
    access = Access(first, [state.text.hashes[tokens] for tokens in read], (), ())
    assert keys(accesses_are_right(history.layout, [Chunk(state, Work("a", 4, 1, accesses=(access,)), 4)])) == broken
