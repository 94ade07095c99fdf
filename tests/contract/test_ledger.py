from dataclasses import replace

import pytest
from histories import DECODING, history_of, issue, keys, started
from support import add

from kvspec import Output, Work
from kvspec.contract import ledger
from kvspec.spec.trace import (
    Idle,
    Scheduled,
    Settled,
)


def test_an_error_needs_a_failed_load_even_where_failures_end_requests():
    history = history_of(add("a", 10), declared={"load_failure": "fail"})
    assert keys(ledger.outputs(history, Settled([Output("a", [], "error")], ends_step=False))) == ["ledger:ending"]


@pytest.mark.parametrize(("start", "broken"), [(11, ["ledger:start"]), (12, []), (13, []), (14, ["ledger:start"])])
def test_a_start_may_run_ahead_by_the_rejected_drafts_in_flight(start, broken):
    history = history_of(add("a", 10, 9), a=DECODING | {"known": 11})
    issue(history, Scheduled([Work("a", 10, 3, drafts=2, accepted=1)], 0), settles=False)
    step = Scheduled([Work("a", start, 1)], 0)
    assert keys(ledger.positions(history, step, *history.chunks(step))) == broken


def test_output_ends_with_the_stop_token_and_a_wrong_ending_names_the_right_one():
    history = history_of(add("a", 10, 9), a={"known": 13})
    request = history.requests["a"]
    tokens = request.text.continuation(10, 3)
    request.text.extend(tokens)
    request.turn = replace(request.turn, stop_token=tokens[0])

    def verdict(sent, ending):
        return list(ledger.outputs(history, Settled([Output("a", tokens[:sent], ending)], ends_step=False)))

    assert (verdict(1, "stop"), keys(verdict(2, "stop"))) == ([], ["ledger:output"])
    assert verdict(1, None)[0].message.endswith("has the ending none after 1 tokens; stop is due")


@pytest.mark.parametrize(("ending", "broken"), [("returned", []), ("length", ["ledger:worker-not-told"])])
def test_the_worker_need_not_hear_of_a_request_that_is_returned_to_its_client(ending, broken):
    history = started(add("a", 10), blocks={"a": (1,)}, tells_worker=True)
    history.enter(Settled([Output("a", [], ending)], ends_step=False))
    assert keys(ledger.worker_is_told(history, Idle())) == broken
