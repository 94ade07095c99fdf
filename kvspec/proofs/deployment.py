"""The liveness claims with one deployment's numbers. What stays free is the request, and where it stands."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kvspec.profiles.bookkeeping import VllmAsk
from kvspec.proofs.liveness import blocks_for_chunk
from kvspec.reference.engine import Reference
from kvspec.reference.limits import Limits, whole_item
from kvspec.solver.prover import Claim, Values
from kvspec.solver.symbolic import assume
from kvspec.spec.arithmetic import Blocks, Position, Tokens, blocks_for
from kvspec.spec.layout import GroupLayout, Layout
from kvspec.spec.scenario import Add, Event, Step


@dataclass(frozen=True)
class Demand:
    name: str
    sentence: str
    claim: Claim
    requests: Callable[[Values], tuple[Event, ...]]
    """Those that lead to a counterexample."""


def demands(engine: Reference, given: Layout) -> Iterator[Demand]:
    limits = engine.limits(given)

    def starts(known: int, in_company: int) -> bool:
        assume(known >= 1, known <= given.longest_prompt, in_company >= 0)
        return first_chunk(limits, known, is_alone=not in_company) >= 1

    def resumes(hits: int) -> bool:
        start = hits * given.block_size
        assume(hits >= 1 if given.prefix_cache else hits == 0, start < given.longest_prompt)
        return last_token_runs(limits, start)

    def fits(chunks_done: int, known: int) -> bool:
        return blocks_for_chunk(limits, chunks_done, known) <= given.pool_blocks

    def repeated(values: Values) -> tuple[Event, ...]:
        known = values["hits"] * given.block_size + 1
        steps = blocks_for(known, min(given.token_budget, given.long_prefill_threshold or known)) + 2
        return _request("r1", known, (steps + 4) * (1 + given.drafts)), Step(steps), _request("r2", known)

    def together(values: Values) -> tuple[Event, ...]:
        return tuple(_request(name, values["known"]) for name in (("r1", "r2") if values["in_company"] else ("r1",)))

    yield Demand("starts", "A prompt of any length gets a token of a step that is empty.", starts, together)
    yield Demand("resumes", "A request with one token left to compute joins a batch intact.", resumes, repeated)
    sentence = "With one step in flight, every chunk of a lone request fits the pool."
    yield Demand("fits", sentence, fits, lambda values: (_request("r1", values["known"]),))


def first_chunk(limits: Limits, known: Tokens, is_alone: bool) -> Tokens:
    budget = limits.budget_left(tokens=0, requests=0)
    return limits.count(VllmAsk(start=0, known=known, admitted=True, budget=budget, is_alone=is_alone))


def last_token_runs(limits: Limits, start: Position) -> bool:
    """Whatever drafts it is padded with must all be scheduled, unless Mamba alignment drops them."""
    budget = limits.budget_left(tokens=0, requests=0)
    ask = VllmAsk(start=start, known=start + 1, admitted=True, budget=budget, is_alone=False, decodes=1)
    return limits.count(ask) >= 1 if limits.layout.caches_states else limits.count(ask) == limits.wanted(ask)


def most_held(given: Layout, group: GroupLayout) -> Blocks:
    """The contract's bound on the blocks of one request."""
    ahead = given.lookahead if group.has_drafter else 0
    steps, length = given.steps_in_flight, given.max_model_len
    return group.bound(steps=steps, chunk=given.token_budget, drafts=given.drafts, lookahead=ahead, length=length)


def enough_blocks(given: Layout) -> Blocks:
    return len(given.reserved) + sum(most_held(given, group) for group in given.groups)


def is_safe(engine: Reference, given: Layout) -> bool:
    """The claims above in their hardest cases, for the optimiser. The engine must also accept the limits."""
    limits, longest = engine.limits(given), given.longest_prompt
    least = max(1, min(whole_item(given), longest))
    return (
        limits.refusal() is None
        and all(first_chunk(limits, longest, is_alone) >= least for is_alone in (True, False))
        and last_token_runs(limits, start=given.block_size if given.prefix_cache else 0)
        and given.pool_blocks >= enough_blocks(given)
    )


def _request(name: str, known: int, max_tokens: int = 1) -> Add:
    return Add(name, (("text1", known),), max_tokens)
