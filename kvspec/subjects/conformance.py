"""Checks an adapter, not its engine: whether the contract can see what the engine does."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any

from kvspec.spec.config import Config
from kvspec.spec.scenario import Abort, Add, Event, Scenario, Step
from kvspec.spec.sizes import fitted
from kvspec.spec.trace import Drained, NotStarted, Run, Scheduled, Settled
from kvspec.subjects.backends import Target
from kvspec.subjects.verdict import judge_run

_FIRST, _SECOND = Add("r1", (("text", 20),), 4), Add("r2", (("text", 21),), 3)
_TWO_IN_TURN = (_FIRST, Step(40), _SECOND)


class Nonconforming(Exception):
    pass


def _run(target: Target, *events: Event, **knobs: Any) -> Run:
    scenario = _scenario(target, *events, **knobs)
    run = target.backend.run(scenario)
    if isinstance(run, NotStarted):
        raise Nonconforming(f"{run.verdict}: {run.reason}")
    result = judge_run(scenario, run)
    if result.verdict != "holds":
        raise Nonconforming(result.finding.violation.message if result.finding else result.reason)
    return run


def _scenario(target: Target, *events: Event, **knobs: Any) -> Scenario:
    return Scenario(fitted(Config(**knobs), target.sizes), events)


def _is_caught(target: Target, spoil: Callable[[Run], None], broken: str, advice: str) -> None:
    """A trace that holds is spoiled as a faulty engine would spoil it."""
    run = deepcopy(_run(target, _FIRST))
    spoil(run)
    finding = judge_run(_scenario(target, _FIRST), run).finding
    if not finding or finding.violation.property != broken:
        raise Nonconforming(advice)


def serves(target: Target) -> None:
    """Requests that run side by side, stop at a token or at their limit keep the whole contract."""
    _run(target, _FIRST, Step(1), _SECOND, Add("r3", (("other", 5),), 30, stop_token=3))


def starts_afresh(target: Target) -> None:
    """A scenario gives the same steps each time, whatever ran before it."""

    def steps() -> list[list[tuple[str, int, int]]]:
        trace = _run(target, *_TWO_IN_TURN, prefix_cache="prefix-cache" not in target.lacking).trace
        scheduled = (record for record in trace if isinstance(record, Scheduled))
        return [[(work.request, work.start, work.count) for work in step.work] for step in scheduled]

    if steps() != steps():
        raise Nonconforming("the second run differs; build a new engine in `start`, or set `is_single_use`")


def declares_its_limits(target: Target) -> None:
    """The Layout has the limits of the config, so that the contract holds the engine to them."""
    knobs = {"token_budget": 16, "max_running": 2, "max_model_len": 64}
    config = _scenario(target, **knobs).config
    layout = _run(target, _FIRST, _SECOND, Add("r3", (("other", 5),), 4), **knobs).layout
    if loose := [knob for knob in knobs if getattr(layout, knob) > getattr(config, knob)]:
        raise Nonconforming(f"the Layout's {loose[0]} is above the config's")


def shows_its_reads(target: Target) -> None:
    """A request that reads the wrong KV breaks `kv-content`."""

    def lose_the_past(run: Run) -> None:
        step = [record for record in run.trace if isinstance(record, Scheduled) and record.work][1]
        for work in step.work:
            work.accesses = tuple(replace(each, found=[None] * len(each.found)) for each in work.accesses)
        step.zeroed = list(range(run.layout.pool_blocks))

    _is_caught(target, lose_the_past, "kv-content", "give each Work its `accesses`")


def shows_its_pool(target: Target) -> None:
    """A block that is lost breaks `conservation`."""

    def lose_a_block(run: Run) -> None:
        drained = run.trace[-1]
        assert isinstance(drained, Drained)
        del drained.audit.free[-1:]

    _is_caught(target, lose_a_block, "conservation", "`audit` must list every free block")


def shows_its_output(target: Target) -> None:
    """A wrong token breaks `ledger`."""

    def garble(run: Run) -> None:
        for output in (output for record in run.trace if isinstance(record, Settled) for output in record.outputs):
            output.tokens = [token + 1 for token in output.tokens]

    _is_caught(target, garble, "ledger", "`settled` must have the tokens that clients are sent")


def aborts(target: Target) -> None:
    """An abort ends a request that runs and one that waits, and their blocks are free again."""
    long = replace(_FIRST, max_tokens=30)
    run = _run(target, long, Step(3), _SECOND, Abort("r2"), Abort("r1"))
    if sum(isinstance(record, Scheduled) for record in run.trace) >= long.max_tokens:
        raise Nonconforming("an aborted request ran to its end")


def ignores_no_knob(target: Target) -> None:
    """Each feature either shows in the Layout or is Unsupported."""
    switches: dict[str, tuple[dict[str, Any], Callable[[Run], object]]] = {
        "prefix-cache": ({"prefix_cache": True}, _has_a_hit),
        "async": ({"async_steps": True}, lambda run: run.layout.steps_in_flight > 1),
        "watermark": ({"watermark_percent": 10}, lambda run: run.layout.watermark),
        "lora": ({"max_adapters": 1}, lambda run: run.layout.max_adapters),
        "pipeline": ({"pipeline_stages": 2}, lambda run: run.layout.pipeline_stages > 1),
    }
    for feature, (knobs, shows) in switches.items():
        if feature not in target.lacking and not shows(_run(target, *_TWO_IN_TURN, **knobs)):
            raise Nonconforming(f"{feature} is accepted, but has no effect; call `require_only`")


def _has_a_hit(run: Run) -> bool:
    work = (work for record in run.trace if isinstance(record, Scheduled) for work in record.work)
    return any(each.admitted and each.start for each in work)


CHECKS = (
    *(serves, starts_afresh, declares_its_limits, shows_its_reads, shows_its_pool, shows_its_output),
    *(aborts, ignores_no_knob),
)


def conformance(target: Target) -> Iterator[tuple[str, str, str]]:
    """Each check's name and sentence, and what is wrong, if anything. Open the target with all features."""
    for check in CHECKS:
        try:
            check(target)
            problem = ""
        except Nonconforming as failure:
            problem = str(failure)
        yield check.__name__, check.__doc__ or "", problem
