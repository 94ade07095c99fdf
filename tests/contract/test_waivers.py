from dataclasses import replace

import pytest
from support import REFERENCE, add, scenario

from kvspec.contract.judge import Judge
from kvspec.spec.errors import KvspecError
from kvspec.spec.finding import key_of


def judged(run, *waived):
    judge = Judge(run.layout, waived)
    return next((key_of(each) for each in map(judge.observe, run.trace) if each), None), judge.excused


def test_judging_goes_on_past_a_waived_clause_on_that_step_and_later_ones():
    run = REFERENCE.run(scenario(add("a", 20, 3), add("b", 5, 3)))
    run.layout = replace(run.layout, token_budget=24, max_running=1)
    run.trace[-1].audit.free.append(1)
    assert judged(run) == ("step-limits:budget", set())
    assert judged(run, "step-limits:budget") == ("step-limits:running", {"step-limits:budget"})
    assert judged(run, "step-limits")[0] == "conservation:audit"
    assert judged(run, "step-limits", "conservation:audit")[0] is None


@pytest.mark.parametrize("name", ["no-crash", "no-crash:raise", "ledger", "ledger:start", "no-thrash:typo"])
def test_what_ends_a_trace_or_does_not_exist_cannot_be_waived(name):
    with pytest.raises(KvspecError, match=name):
        Judge(REFERENCE.run(scenario()).layout, [name])
