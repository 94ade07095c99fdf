import pytest
from support import REFERENCE, add, scenario

from kvspec.harness import drain
from kvspec.harness.fake_model import text_of
from kvspec.spec.scenario import REPLY, Abort, Input, Step
from kvspec.spec.trace import Settled
from kvspec.subjects.verdict import examine


def test_events_that_do_not_apply_are_counted_and_change_nothing():
    events = (Abort("nobody"), add("a", 3), add("a", 5), add("too long", 256), Step(9), Abort("a"))
    result = examine(REFERENCE, scenario(*events))
    assert (result.verdict, result.situations["ignored-event"]) == ("holds", 4)


def test_a_scenario_in_which_no_request_runs_is_inconclusive():
    assert examine(REFERENCE, scenario(add("a", 256), Step())).verdict == "inconclusive"


def test_reaching_the_step_limit_while_tokens_still_come_is_inconclusive(monkeypatch):
    monkeypatch.setattr(drain, "step_limit", lambda tokens: 5)
    assert examine(REFERENCE, scenario(add("a", 3, max_tokens=20))).verdict == "inconclusive"


def test_the_reply_segment_is_what_the_model_answered():
    trace = REFERENCE.run(scenario(add("a", 5, max_tokens=9))).trace
    answer = [
        token for record in trace if isinstance(record, Settled) for out in record.outputs for token in out.tokens
    ]
    assert len(answer) == 9
    assert text_of((("a", 5), (REPLY, 9))).tokens[5:] == answer


@pytest.mark.parametrize(("script", "sent"), [(((2, 2),), [1, 3, 3]), (((2, 0), (1, 2)), [1, 1, 2, 1, 2])])
def test_drafts_are_proposed_and_accepted_as_scripted(script, sent):
    trace = REFERENCE.run(scenario(add("a", 5, 7, drafting=script), drafter="ngram", drafts=2)).trace
    assert [len(out.tokens) for record in trace if isinstance(record, Settled) for out in record.outputs] == sent


@pytest.mark.parametrize(("length", "ignored"), [(248, 0), (249, 1)])
def test_a_turn_is_ignored_if_it_might_start_past_the_model_length(length, ignored):
    events = (add("a", 3, 2, streaming=True), Input("a", (("b", 2),), 2), Input("a", (("c", length),)))
    assert examine(REFERENCE, scenario(*events)).situations["ignored-event"] == ignored
