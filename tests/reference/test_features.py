"""What the sound reference does where vLLM hangs or goes wrong."""

from support import REFERENCE, add, scenario

from kvspec.spec.config import Group
from kvspec.spec.scenario import Grammar, Input, Load, Pause, Step
from kvspec.spec.trace import Paused, Scheduled, Settled
from kvspec.subjects.verdict import judge_run


def trace_of(sound):
    run = REFERENCE.run(sound)
    assert judge_run(sound, run).verdict == "holds"
    return run.trace


def work(trace):
    steps = (record for record in trace if isinstance(record, Scheduled))
    return [(each.request, each.start, each.count) for step in steps for each in step.work]


def endings(trace):
    outputs = (output for record in trace if isinstance(record, Settled) for output in record.outputs)
    return [(output.request, output.ending) for output in outputs if output.ending]


def test_a_wholly_loaded_prompt_computes_its_last_token_with_its_whole_window():
    loaded = scenario(add("a", 16, loads=(Load(16),)), groups=(Group("chunked-local", 16),), connector="consumer")
    assert work(trace_of(loaded)) == [("a", 15, 1)]


def test_a_failed_load_is_recomputed_or_ends_the_request_by_policy():
    request = add("a", 40, loads=(Load(32, fails_at=20),))
    assert work(trace_of(scenario(request, connector="consumer", load_failure="recompute"))) == [("a", 0, 40)]
    assert endings(trace_of(scenario(request, connector="consumer", load_failure="fail"))) == [("a", "error")]


def test_a_request_that_is_alone_takes_the_blocks_of_a_parked_one():
    events = (add("a", 31, streaming=True), Step(), add("b", 40), Step(9), Input("a", (("more", 2),)))
    trace = trace_of(scenario(*events, pool_blocks=4, max_model_len=48, chunked_prefill=False))
    assert work(trace) == [("a", 0, 31), ("b", 0, 40), ("a", 0, 33)]


def test_an_item_that_stays_whole_goes_before_the_threshold():
    knobs = {"encoder": "prompt", "media_size": 20, "whole_media": True, "long_prefill_threshold": 8}
    assert work(trace_of(scenario(add("a", 20, media=("a",)), **knobs))) == [("a", 0, 20)]


def test_a_draining_pause_finishes_a_loading_request_and_admits_no_other():
    events = (add("a", 20, loads=(Load(16, 3),)), Step(), add("b", 5), Pause("wait"), Step(20))
    trace = trace_of(scenario(*events, connector="consumer"))
    assert endings(trace[: trace.index(Paused(None))]) == [("a", "length")]


def test_a_bad_grammar_ends_only_its_own_request():
    trace = trace_of(scenario(add("a", 5, grammar=Grammar(2, fails=True)), add("b", 5)))
    assert endings(trace) == [("b", "length"), ("a", "error")]
