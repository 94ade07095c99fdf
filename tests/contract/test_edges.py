"""Each case stands on one side of a clause's edge, in a trace that is written out."""

from dataclasses import replace

import pytest
from support import add

from kvspec import Config, Output, Work, plain_layout
from kvspec.contract import ledger, limits, liveness, pause, policy
from kvspec.contract.accesses import accesses_are_right
from kvspec.contract.account import Span
from kvspec.contract.books import Books
from kvspec.contract.transfers import Transfers
from kvspec.spec.config import Group
from kvspec.spec.finding import key_of
from kvspec.spec.scenario import Grammar
from kvspec.spec.trace import Access, Arrived, Loading, Scheduled, Settled, Traffic

RUNNING = {"running": True, "admissions": 1}
DECODING = RUNNING | {"computed": 10, "delivered": 1}
MAMBA = plain_layout(Config(groups=(Group("mamba"),))).groups


def books_of(*requests, declared=None, **accounts):
    books = Books(plain_layout(Config(token_budget=8, max_running=2), **declared or {}))
    for time, request in enumerate(requests):
        books.enter(Arrived(request, 0 if request.tied else time))
        vars(books.accounts[request.request]).update(accounts.get(request.request, {}))
    return books


def issue(books, step, settles=True):
    books.enter_step(step, books.spans(step))
    if settles:
        books.enter(Settled([]))


def keys(violations):
    return [key_of(each) for each in violations]


@pytest.mark.parametrize(
    ("refused", "accounts", "key"),
    [
        ([], {}, "progress:zero-tokens"),
        (["a"], {"b": RUNNING | {"held": ((1,),)}}, "progress:never-fits"),
        (["a"], {"a": {"held": ((1,),)}}, "progress:never-fits:parked"),
        (["a"], {"b": {"held": ((1,),)}}, "progress:never-fits:behind-parked"),
    ],
)
def test_four_empty_steps_are_allowed_and_a_fifth_is_not(refused, accounts, key):
    books, empty, seen = books_of(add("a", 10), add("b", 10), **accounts), Scheduled([], 0, refused=refused), []
    for _ in range(5):
        issue(books, empty)
        seen.append(keys(liveness.progress(books, empty)))
    assert seen == [[], [], [], [], [key]]


@pytest.mark.parametrize("step", [Scheduled([Work("a", 0, 1)], 0), Scheduled([], 0, traffic=Traffic(is_busy=True))])
def test_work_or_a_transfer_starts_the_count_again(step):
    books = books_of(add("a", 10))
    issue(books, Scheduled([], 0))
    issue(books, step)
    assert books.empty_steps == 0


@pytest.mark.parametrize(("fails", "waits_for"), [(False, None), (True, "grammar")])
def test_a_request_waits_for_its_grammar_until_that_compiles(fails, waits_for):
    books = books_of(add("a", 10, grammar=Grammar(2, fails)))
    issue(books, Scheduled([], 0, traffic=Traffic(compiled=["a"])))
    assert books.accounts["a"].waits_for == waits_for


@pytest.mark.parametrize(
    ("first", "second", "accounts", "order", "is_unfair"),
    [
        ({}, {}, {}, "fcfs", True),
        ({}, {}, {"b": {"admissions": 1}}, "fcfs", False),
        ({}, {}, {}, "priority", True),
        ({}, {}, {"b": {"admissions": 1}}, "priority", False),
        ({}, {"priority": 1}, {"b": {"admissions": 1}}, "priority", True),
        ({}, {"tied": True}, {}, "priority", False),
        ({}, {"adapter": "x"}, {}, "fcfs", True),
        ({}, {"adapter": "x"}, {"a": {"admissions": 1}}, "fcfs", False),
        ({"adapter": "x"}, {}, {}, "fcfs", True),
        ({"adapter": "x"}, {"adapter": "x"}, {}, "fcfs", True),
        ({"adapter": "x"}, {"adapter": "y"}, {}, "fcfs", False),
    ],
)
def test_who_may_be_admitted_ahead_of_an_earlier_request(first, second, accounts, order, is_unfair):
    books = books_of(add("a", 10, **first), add("b", 10, **second), declared={"max_adapters": 1}, **accounts)
    step = Scheduled([Work("b", 0, 1, admitted=True)], 0)
    assert keys(policy.fairness(books, step, order)) == ["fairness:overtaken"] * is_unfair
    books.pause = "wait"
    assert not keys(policy.fairness(books, step, order))


@pytest.mark.parametrize(("loaded", "is_unfair"), [("ab", True), ("ba", False)])
def test_loaded_requests_keep_the_order_of_their_loads(loaded, is_unfair):
    books, loads = books_of(add("a", 10), add("b", 10)), [Loading(name, 0, 8, 8, False, ()) for name in loaded]
    issue(books, Scheduled([], 0, traffic=Traffic(loads, loads)))
    assert bool(keys(policy.fairness(books, Scheduled([Work("b", 8, 1, admitted=True)], 0), "fcfs"))) == is_unfair


def is_passed_over(request, account, tokens=1, in_flight=False, **declared):
    books = books_of(request, add("b", 10), add("victim", 10), declared=declared, a=account, b=account)
    books.work_by_step += [{"a": Work("a", 9, 1)}] * in_flight
    return bool(
        keys(policy.no_turn_is_lost(books, Scheduled([Work("b", 0, tokens)], 0, preempted=["victim"], refused=["b"])))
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
    books = books_of(*(add(name, 10) for name in "abc"), b={"held": ((1,),)}, c={"held": ((2,),)})
    books.holders.update((1, 2))
    step = Scheduled([], 0, preempted=["b", "c"], refused=["a", "a"], retained=retained)
    assert keys(policy.no_thrash(books, step)) == ["no-thrash:futile-preemption"] * is_futile


@pytest.mark.parametrize(
    ("mode", "account", "is_allowed"),
    [
        ("keep", RUNNING, False),
        ("wait", RUNNING, True),
        ("wait", {"admissions": 1}, True),
        ("wait", {}, False),
        ("wait", {"detours": {"load"}}, True),
    ],
)
def test_what_a_pause_allows(mode, account, is_allowed):
    books = books_of(add("a", 10), a=account)
    books.pause = mode
    assert keys(pause.step_is_allowed(books, Scheduled([Work("a", 0, 1)], 0))) == ["pause:scheduled"] * (not is_allowed)


def test_a_wait_is_over_for_a_loaded_request_that_has_lost_its_blocks():
    books = books_of(add("a", 10), a={"detours": {"load"}})
    books.pause = "wait"
    assert not keys(pause.wait_is_over(books))


@pytest.mark.parametrize(("count", "drafts", "is_legal"), [(3, 2, True), (2, 2, False), (4, 3, False)])
def test_drafts_need_a_token_before_them_and_keep_their_limit(count, drafts, is_legal):
    books = books_of(add("a", 10), declared={"drafts": 2})
    span = Span(books.accounts["a"], Work("a", 10, count, drafts), 10)
    assert keys(limits.request_limits(books.layout, span)) == ["step-limits:drafts"] * (not is_legal)


def test_a_last_prompt_token_counts_toward_a_budget_that_leaves_out_decodes():
    books = books_of(add("a", 10), add("b", 10), declared={"budget_counts_decodes": False}, a=RUNNING | {"computed": 9})
    step = Scheduled([Work("a", 9, 1), Work("b", 0, 8, admitted=True)], 0)
    assert keys(limits.batch_limits(books, step)) == ["step-limits:budget"]


def test_an_error_needs_a_failed_load_even_where_failures_end_requests():
    books = books_of(add("a", 10), declared={"load_failure": "fail"})
    assert keys(ledger.outputs(books, Settled([Output("a", [], "error")], ends_step=False))) == ["ledger:ending"]


@pytest.mark.parametrize("settled", [0, 1, 2])
@pytest.mark.parametrize("user", [0, 1])
def test_a_load_races_only_with_steps_that_have_not_settled(user, settled):
    books = books_of(add("a", 10), a={"held": ((3,),)})
    transfers = Transfers(books)
    for number in range(2):
        issue(books, step := Scheduled([], 0), settles=False)
        assert not keys(transfers.check(step, [([3], [0])] * (number == user)))
    for _ in range(settled):
        books.enter(Settled([]))
    step = Scheduled([], 0, traffic=Traffic(loads=[Loading("a", 0, 8, 8, False, ((3,),))]))
    issue(books, step, settles=False)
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
    books = books_of(add("a", 10), declared={"groups": MAMBA} if kind == "mamba" else {})
    account = books.accounts["a"]
    access = Access(first, [account.text.marks[tokens] for tokens in read], (), ())
    assert keys(accesses_are_right(books.layout, [Span(account, Work("a", 4, 1, accesses=(access,)), 4)])) == broken
