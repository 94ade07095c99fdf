"""What a Layout may declare. Each trace breaks the contract without the declaration, and keeps it with it."""

import pytest
from support import add

from kvspec import Access, Config, FakeKv, Output, Work, plain_layout
from kvspec.contract.judge import Judge
from kvspec.harness.fake_model import text_of
from kvspec.spec.finding import key_of
from kvspec.spec.trace import Aborted, Arrived, Scheduled, Settled

CONFIG = Config(block_size=8, pool_blocks=4, token_budget=4, max_running=1)
A, B = add("a", 4, 3), add("b", 4, 3)


def text(request):
    whole = text_of(request.prompt)
    whole.continue_to(8)
    return whole


def work(request, start, count, admitted=False, found=None):
    block = (0 if request is A else 1,)
    access = Access(0, text(request).hashes[1 : start + 1] if found is None else found, block, block)
    return Work(request.request, start, count, admitted=admitted, accesses=(access,))


def sent(request, position, ending=None):
    return Output(request.request, [text(request).tokens[position]], ending)


def key(trace, **declared):
    judge = Judge(plain_layout(CONFIG, **declared))
    return next((key_of(violation) for violation in map(judge.observe, trace) if violation), None)


STARTED = [Arrived(A, 1), Scheduled([work(A, 0, 4, True)], 3, {"a": ((0,),)}), Settled([sent(A, 4)])]
DECODE = Scheduled([work(A, 4, 1)], 3)
JOINS = {"held": {"b": ((1,),)}, "free": 2}


@pytest.mark.parametrize(
    ("rest", "broken", "declared"),
    [
        ([Aborted("a"), DECODE, Settled([sent(A, 5, "other")])], "ledger:not-open", {"confirms_aborts": True}),
        ([DECODE, Settled([sent(A, 5, "length")])], "ledger:ending", {"sure_length": 6}),
        ([Settled([Output("a", [], "error")], ends_step=False)], "ledger:ending", {"sure_length": 6}),
        ([Scheduled([work(A, 4, 1)], 2)], "conservation:count", {"cached_is_free": False}),
        (
            [Arrived(B, 2), Scheduled([work(B, 0, 4, True)], **JOINS)],
            "step-limits:running",
            {"caps_batches_only": True},
        ),
        (
            [Arrived(B, 2), Scheduled([work(A, 4, 1), work(B, 0, 4, True)], **JOINS)],
            "step-limits:budget",
            {"budget_counts_decodes": False, "max_running": 2},
        ),
        ([Scheduled([work(A, 4, 1, True)], 3, preempted=["a"])], "ledger:start", {"swaps": True}),
    ],
)
def test_a_declaration_makes_it_legal(rest, broken, declared):
    assert key(STARTED + rest) == broken
    assert key(STARTED + rest, **declared) is None


@pytest.mark.parametrize(
    ("rest", "broken", "declared"),
    [
        ([DECODE, Settled([sent(A, 5, "other")])], "ledger:ending", {"confirms_aborts": True}),
        ([Settled([Output("a", [], "error")], ends_step=False)], "ledger:ending", {"sure_length": 7}),
        ([Settled([Output("a", [], "length")], ends_step=False)], "ledger:ending", {"sure_length": 6}),
        ([Scheduled([work(A, 4, 1)], 4)], "conservation:count", {"cached_is_free": False}),
        ([Scheduled([work(A, 4, 1, found=text(A).hashes[1:4])], 3)], "kv-content:wrong-kv:full", {}),
        ([Scheduled([work(A, 4, 1, found=text(B).hashes[1:5])], 3)], "kv-content:wrong-kv:full", {}),
        ([Scheduled([work(A, 4, 1)], 4, {"a": ()})], "kv-lifetime:not-held:full", {}),
    ],
)
def test_and_excuses_no_more(rest, broken, declared):
    assert key(STARTED + rest, **declared) == broken


def test_stamps_give_the_fake_models_tokens_and_keep_salts_apart():
    kv = FakeKv()
    first, second = kv.stamps(3), kv.stamps(1)
    kv.compute(first, text(A).tokens[:3], salt="x")
    assert kv.compute(second, text(A).tokens[3:4], first[-1], "x") == text(A).tokens[4]
    assert kv.found([*first, *second], "x") == text(A).hashes[1:5]
    assert kv.found([0, *second]) == [None, None]
