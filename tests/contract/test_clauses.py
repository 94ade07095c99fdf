"""The clauses that no twin reaches: each is shown a sound trace with one record falsified."""

from dataclasses import replace

import pytest
from support import REFERENCE, add, scenario

from kvspec.contract.catalogue import OF_SCHEDULERS, WAIVABLE
from kvspec.contract.judge import Judge
from kvspec.spec.config import Group
from kvspec.spec.finding import key_of
from kvspec.spec.scenario import Load, Pause, Reset, Step
from kvspec.spec.trace import Audit, Drained, Idle, Output, Paused, Run, Scheduled, Settled, Work

TWO = scenario(add("a", 20, 3), add("b", 5, 3))
MAMBA = {"groups": (Group("mamba"),), "prefix_cache": True}
LOADING = scenario(add("a", 20, loads=(Load(16, steps=2),)), connector="consumer")
HYBRID_LOADING = replace(LOADING, config=replace(LOADING.config, groups=(Group("full"), Group("mamba"))))
FAILING = scenario(add("a", 20, loads=(Load(16, 0, fails_at=0),)), connector="consumer", load_failure="recompute")
MEDIA = scenario(add("a", 20, media=("a",)), encoder="prompt", media_size=20, token_budget=12)
CROSS = scenario(add("a", 2, 2), encoder="cross", media_size=20, chunked_prefill=False)
TIGHT = scenario(add("a", 16, 3), add("b", 8, 3), add("c", 8, 3), pool_blocks=4, max_model_len=32)


def first_key(run, waived=()):
    judge = Judge(run.layout, waived)
    return next((key_of(violation) for violation in map(judge.observe, run.trace) if violation), None)


def steps(run):
    return [record for record in run.trace if isinstance(record, Scheduled)]


def settlements(run):
    return [record for record in run.trace if isinstance(record, Settled)]


def in_step(number, **fields):
    return lambda run: vars(steps(run)[number]).update(fields)


def in_work(number, index=0, **fields):
    return lambda run: vars(steps(run)[number].work[index]).update(fields)


def in_output(number, **fields):
    return lambda run: vars(settlements(run)[number].outputs[0]).update(fields)


def in_layout(**fields):
    return lambda run: setattr(run, "layout", replace(run.layout, **fields))


def cut_short(record):
    def cut(run):
        run.trace[2:] = [record]

    return cut


def share_a_block(run):
    step = steps(run)[0]
    step.held["b"] = step.work[1].new_blocks = (step.held["a"][0][:1],)
    step.free += 1


def drop_the_lookahead_block(run):
    step = steps(run)[0]
    step.held["a"] = step.work[0].new_blocks = (step.held["a"][0][:1],)
    step.free += 1


def in_encoder(**fields):
    return lambda run: in_layout(encoder=replace(run.layout.encoder, **fields))(run)


def free_early(number):
    return lambda run: in_step(number, held={"a": ()}, free=run.layout.pool_blocks - 1)(run)


def load_under_a_step(run):
    step = steps(run)[0]
    step.traffic.loads[0].tables = step.held["b"]


def preempt_in_vain(run):
    first, second = steps(run)[:2]
    second.preempted, second.refused, second.work = ["b", "c"], ["a", "a"], []
    second.retained = (*first.held["b"][0], *first.held["c"][0])


CASES = [
    ("kv-lifetime:load", LOADING, free_early(1)),
    ("kv-lifetime:send", scenario(add("a", 5, send_steps=3), connector="producer"), free_early(2)),
    (
        "kv-lifetime:load-race",
        replace(LOADING, events=(add("b", 5), add("a", 20, loads=(Load(16),)))),
        load_under_a_step,
    ),
    ("zeroing:loaded-block", HYBRID_LOADING, in_step(0, zeroed=[1])),
    ("kv-content:failed-load", FAILING, lambda run: settlements(run)[0].outputs.append(Output("a", [1]))),
    ("pause:over-early", LOADING, lambda run: run.trace.__setitem__(slice(3, None), [Paused("wait"), Idle()])),
    ("pause:scheduled", scenario(add("a", 5), Pause()), lambda run: run.trace.pop(2)),
    ("kv-lifetime:encoder-output", MEDIA, in_step(1, dropped=["a:20"])),
    ("step-limits:encoder-budget", MEDIA, in_encoder(budget=19)),
    ("step-limits:split-item", MEDIA, in_encoder(whole_items=True)),
    ("conservation:encoder-cache", MEDIA, in_encoder(cache_size=19)),
    ("conservation:encoder-leak", CROSS, in_step(1, dropped=[])),
    ("kv-content:wrong-kv:cross", CROSS, in_step(1, zeroed=[2])),
    ("step-limits:adapters", scenario(add("a", 5, adapter="x"), max_adapters=1), in_layout(max_adapters=0)),
    (
        "step-limits:seats",
        scenario(add("a", 5, 3), Step(), Reset(True), add("b", 5, priority=-1), max_running=1, priority=True),
        in_layout(worker_keeps_seats=True),
    ),
    ("watermark:reserve-alone", scenario(add("a", 5)), in_layout(watermark=1023, watermark_spares_first=False)),
    ("fairness:passed-over", TIGHT, lambda run: steps(run)[1].work.pop()),
    ("no-thrash:futile-preemption", TIGHT, preempt_in_vain),
    ("progress:lost-request", TWO, cut_short(Idle())),
    ("completion:stall", TWO, cut_short(Drained("stalled", Audit({}, [])))),
    ("step-limits:running", TWO, in_layout(max_running=1)),
    ("step-limits:model-length", TWO, in_layout(max_model_len=19)),
    ("step-limits:budget", TWO, in_layout(token_budget=26, draft_slots=1)),
    ("step-limits:no-room-to-sample", scenario(add("a", 9, 5), drafter="ngram", drafts=2), in_layout(max_model_len=12)),
    ("step-limits:no-tokens", TWO, in_work(1, count=0)),
    ("step-limits:drafts", TWO, in_work(1, drafts=1)),
    ("step-limits:split-prompt", scenario(add("a", 20), token_budget=8), in_layout(whole_prompts=True)),
    ("ledger:unknown-request", TWO, in_step(1, preempted=["ghost"])),
    ("ledger:not-open", TWO, in_step(3, work=[Work("a", 22, 1)])),
    ("ledger:undescribed", TWO, in_work(1, described=False)),
    ("ledger:restart", TWO, in_work(1, admitted=True)),
    ("ledger:not-admitted", TWO, in_work(0, admitted=False)),
    ("ledger:start", TWO, in_work(1, start=21)),
    ("ledger:start", TWO, in_work(0, start=16, count=4)),
    ("ledger:unknown-token", TWO, in_work(1, count=2)),
    ("ledger:early-drafts", scenario(add("a", 9), drafter="ngram", drafts=2), in_work(0, drafts=2)),
    ("ledger:output", TWO, in_output(0, tokens=[99])),
    ("ledger:ending", TWO, in_output(2, ending=None)),
    ("ledger:output-after-end", TWO, lambda run: settlements(run)[3].outputs.append(Output("a", [], "length"))),
    ("ledger:worker-not-told", TWO, in_step(3, released=[])),
    ("conservation:double-write:full", TWO, share_a_block),
    ("conservation:leak", TWO, lambda run: run.trace[-1].audit.held.update(a=((1,),))),
    ("conservation:audit", TWO, lambda run: run.trace[-1].audit.free.append(1)),
    ("kv-content:wrong-kv:full", TWO, in_step(1, zeroed=[1])),
    ("kv-content:wrong-kv:full", TWO, in_step(1, copies=[(3, 1)])),
    ("kv-content:wrong-state:mamba", scenario(add("a", 5, 3), **MAMBA), in_step(1, zeroed=[1])),
    ("kv-lifetime:lookahead", scenario(add("a", 16), drafter="eagle", drafts=2), drop_the_lookahead_block),
]


@pytest.mark.parametrize(("key", "sound", "falsify"), CASES, ids=[case[0] for case in CASES])
def test_a_falsified_trace_breaks_the_clause(key, sound, falsify):
    run = REFERENCE.run(sound)
    assert first_key(run) is None
    falsify(run)
    assert first_key(run) == key
    name, clause, *_ = key.split(":")
    assert (key in WAIVABLE) != (clause in OF_SCHEDULERS[name].final)
    if key in WAIVABLE:
        assert first_key(run, [key]) != key
        assert first_key(run, WAIVABLE) not in WAIVABLE


@pytest.mark.parametrize(("kind", "key"), [("full", None), ("mamba", "kv-content:wrong-state:mamba")])
def test_a_hit_on_what_the_same_step_computes_is_legal_only_for_attention(kind, key):
    both = scenario(add("a", 16), add("b", 17, segment="a"), groups=(Group(kind),), prefix_cache=True)
    run = REFERENCE.run(both)
    work = [Work("a", 0, 16, admitted=True, new_blocks=((1,),)), Work("b", 16, 1, admitted=True, new_blocks=((1, 2),))]
    step = Scheduled(work, free=1021, held={"a": ((1,),), "b": ((1, 2),)})
    assert first_key(Run(run.layout, [*run.trace[:2], step])) == key


def test_a_hit_across_salts_is_wrong_content():
    run = REFERENCE.run(scenario(add("a", 17), Step(2), add("b", 17, segment="a"), prefix_cache=True))
    run.trace[0].request = replace(run.trace[0].request, salt="x")
    assert first_key(run) == "kv-content:wrong-kv:full"


@pytest.mark.parametrize(("zeroed", "position"), [(1, 0), (2, 16)])
def test_wrong_content_names_its_block_and_first_position(zeroed, position):
    run = REFERENCE.run(TWO)
    in_step(1, zeroed=[zeroed])(run)
    place = next(filter(None, map(Judge(run.layout).observe, run.trace))).place
    assert (place.block, place.position) == (zeroed, position)


def test_a_block_that_is_overwritten_long_after_it_was_checked_is_wrong_content():
    run = REFERENCE.run(scenario(add("a", 50, 9)))
    in_step(6, copies=[(2, 1)])(run)
    assert first_key(run) == "kv-content:wrong-kv:full"


@pytest.mark.parametrize(("span", "key"), [(20, None), (4, "window-bound:held:window")])
def test_a_request_may_hold_what_its_window_needs_and_no_more(span, key):
    run = REFERENCE.run(scenario(add("a", 2, 44), groups=(Group("window", 20),), token_budget=2, max_running=1))
    in_layout(groups=(replace(run.layout.groups[0], span=span),))(run)
    assert first_key(run) == key
