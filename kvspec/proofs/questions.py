"""The liveness theorems, put case by case to a release's rules. A counterexample becomes a scenario."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kvspec.proofs.layouts import CHUNKED, FULL, KINDS, MAMBA, WINDOW, config_of
from kvspec.proofs.liveness import fits, gets_a_token, lookahead_fits, pool, step_layout
from kvspec.reference.engine import Reference
from kvspec.solver.prover import Claim, Values
from kvspec.solver.symbolic import assume
from kvspec.spec.layout import Drafter, Layout
from kvspec.spec.scenario import Add, Scenario, Step

DRAFTERS: tuple[Drafter, ...] = ("none", "ngram", "eagle", "draft-model")
REAL_BLOCK = {"block": 16}
"""Every release takes this block size as it is, for every kind of group."""


@dataclass(frozen=True)
class Question:
    name: str
    sentence: str
    claim: Claim
    scenario: Callable[[Values], Scenario]
    preferences: tuple[Values, ...]
    """Values to try first in a counterexample. A claim speaks of all positions, but a run reaches only some."""


def questions(engine: Reference) -> Iterator[Question]:
    for mamba in (False, True):
        for drafter in DRAFTERS:
            yield _token(engine, mamba, drafter)
    for kind in (FULL, WINDOW, CHUNKED, MAMBA):
        yield _fit(engine, (kind,), looks_ahead=False)
    for kind in (WINDOW, CHUNKED, MAMBA):
        yield _fit(engine, (FULL, kind), looks_ahead=False)
    for kind in (FULL, WINDOW, CHUNKED):
        yield _fit(engine, (kind,), looks_ahead=True)


def _request(name: str, known: int) -> Add:
    return Add(name, (("text1", known),))


def _token(engine: Reference, mamba: bool, drafter: Drafter) -> Question:
    def layout(block: int, length: int, budget: int, threshold: int, whole: int, drafts: int, **_: int) -> Layout:
        lookahead = drafts if drafter in ("eagle", "draft-model") else 0
        share = 1 if drafter == "draft-model" else 0
        return step_layout(mamba, block, length, budget, threshold, whole, drafts, lookahead, share)

    def claim(
        block: int,
        length: int,
        budget: int,
        threshold: int,
        whole: int,
        drafts: int,
        start: int,
        known: int,
        admitted: int,
    ) -> bool:
        assume(drafts == 0 if drafter == "none" else drafts >= 1)
        return gets_a_token(engine, layout(block, length, budget, threshold, whole, drafts), start, known, admitted)

    def scenario(values: Values) -> Scenario:
        config, known = config_of(layout(**values)), values["known"]
        if values["admitted"] and values["start"]:
            return Scenario(config, (_request("r1", known), Step(known), _request("r2", known)))
        return Scenario(config, (_request("r1", known),))

    model = "cached Mamba states" if mamba else "attention only"
    plain = REAL_BLOCK | {"length": 128, "threshold": 0, "whole": 0}
    return Question(
        f"token/{'mamba' if mamba else 'attention'}/{drafter}",
        f"A lone request with work gets a token, with {model} and the drafter {drafter!r}.",
        claim,
        scenario,
        (plain | {"start": 0}, plain | {"admitted": 1}, REAL_BLOCK),
    )


def _fit(engine: Reference, kinds: tuple[int, ...], looks_ahead: bool) -> Question:
    def claim(
        block: int, span: int, length: int, budget: int, lookahead: int, blocks: int, done: int, known: int
    ) -> bool:
        assume(lookahead >= 1 if looks_ahead else lookahead == 0, span >= 2)
        given = pool(kinds, block, span, length, budget, lookahead, blocks)
        return (lookahead_fits if looks_ahead else fits)(engine.limits(given), done, known)

    def scenario(values: Values) -> Scenario:
        given = pool(kinds, *(values[name] for name in ("block", "span", "length", "budget", "lookahead", "blocks")))
        return Scenario(config_of(given), (_request("r1", values["known"]),))

    usual = REAL_BLOCK | {"length": 128, "lookahead": 4 if looks_ahead else 0}
    groups = "+".join(KINDS[kind] for kind in kinds)
    what = "EAGLE's lookahead fits any pool with a block to spare" if looks_ahead else "chunks fit any accepted pool"
    return Question(
        f"{'lookahead' if looks_ahead else 'fit'}/{groups}",
        f"A lone request's {what}, with the cache groups {groups} and one step in flight.",
        claim,
        scenario,
        (usual | {"span": 32, "budget": 32}, usual | {"span": 32}, usual, REAL_BLOCK),
    )
