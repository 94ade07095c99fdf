"""The liveness claims with one deployment's numbers. What stays free is the request, and where it stands."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kvspec.proofs.liveness import blocks_for_chunk
from kvspec.reference.rules import Rules
from kvspec.reference.sizing import Ask, whole_item
from kvspec.solver.prover import Claim, Values
from kvspec.solver.symbolic import assume
from kvspec.spec.arithmetic import Blocks, Position, blocks_for
from kvspec.spec.layout import GroupLayout, Layout
from kvspec.spec.scenario import Add, Event, Step


@dataclass(frozen=True)
class Demand:
    name: str
    sentence: str
    claim: Claim
    requests: Callable[[Values], tuple[Event, ...]]
    """Those that lead to a counterexample."""


def demands(rules: Rules, given: Layout) -> Iterator[Demand]:
    def starts(known: int, in_company: int) -> bool:
        assume(known >= 1, known <= given.longest_prompt, in_company >= 0)
        return rules.count(given, Ask(0, known, known, admitted=True, alone=not in_company)) >= 1

    def resumes(hits: int) -> bool:
        start = hits * given.block_size
        assume(hits >= int(given.prefix_cache), hits == 0 or given.prefix_cache, start < given.longest_prompt)
        return last_token_runs(rules, given, start)

    def fits(chunks_done: int, known: int) -> bool:
        return blocks_for_chunk(rules, given, chunks_done, known) <= given.pool_blocks

    def repeated(values: Values) -> tuple[Event, ...]:
        known = values["hits"] * given.block_size + 1
        steps = blocks_for(known, min(given.token_budget, given.long_prefill_threshold or known)) + 2
        return _request("r1", known, (steps + 4) * (1 + given.drafts)), Step(steps), _request("r2", known)

    def in_turn(values: Values) -> tuple[Event, ...]:
        return tuple(_request(name, values["known"]) for name in ("r1", "r2")[: 1 + bool(values["in_company"])])

    yield Demand("starts", "A prompt of any length gets a token of a step that is empty.", starts, in_turn)
    yield Demand("resumes", "A request with one token left to compute joins a batch intact.", resumes, repeated)
    sentence = "With one step in flight, every chunk of a lone request fits the pool."
    yield Demand("fits", sentence, fits, lambda values: (_request("r1", values["known"]),))


def last_token_runs(rules: Rules, given: Layout, start: Position) -> bool:
    """Whatever drafts it is padded with must all be scheduled, unless Mamba alignment drops them."""
    ask = Ask(start, 1, start + 1, admitted=True, alone=False, decodes=1)
    count = rules.count(given, ask)
    return count >= 1 if given.caches_states else count == 1 + rules.padding(given, ask)


def most_held(given: Layout, group: GroupLayout) -> Blocks:
    """The contract's bound on the blocks of one request."""
    ahead = given.lookahead if group.has_drafter else 0
    steps, length = given.steps_in_flight, given.max_model_len
    return group.bound(steps=steps, chunk=given.token_budget, drafts=given.drafts, lookahead=ahead, length=length)


def enough_blocks(given: Layout) -> Blocks:
    return len(given.reserved) + sum(most_held(given, group) for group in given.groups)


def is_safe(rules: Rules, given: Layout) -> bool:
    """The claims above in their hardest cases, for the optimiser. The rules must also accept the limits."""
    longest = given.longest_prompt
    asks = (Ask(0, longest, longest, admitted=True, alone=alone) for alone in (True, False))
    return (
        rules.limits_refusal(given) is None
        and all(rules.count(given, ask) >= max(1, min(whole_item(given), longest)) for ask in asks)
        and last_token_runs(rules, given, given.block_size * given.prefix_cache)
        and given.pool_blocks >= enough_blocks(given)
    )


def _request(name: str, known: int, max_tokens: int = 1) -> Add:
    return Add(name, (("text1", known),), max_tokens)
