"""The clauses that no twin reaches: each is shown a sound trace with one record falsified."""

from dataclasses import replace

import pytest
from support import REFERENCE, add, scenario

from kvspec.contract.judge import Judge
from kvspec.spec.config import Group
from kvspec.spec.finding import key_of
from kvspec.spec.scenario import Step
from kvspec.spec.trace import Audit, Drained, Idle, Output, Run, Scheduled, Settled, Work

TWO = scenario(add("a", 20, 3), add("b", 5, 3))
MAMBA = {"groups": (Group("mamba"),), "prefix_cache": True}


def first_key(run):
    judge = Judge(run.layout)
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


CASES = [
    ("progress:lost-request", TWO, cut_short(Idle())),
    ("completion:stall", TWO, cut_short(Drained("stalled", Audit({}, [])))),
    ("step-limits:running", TWO, in_layout(max_running=1)),
    ("step-limits:model-length", TWO, in_layout(max_model_len=19)),
    ("step-limits:budget", TWO, in_layout(token_budget=26, draft_slots=1)),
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
