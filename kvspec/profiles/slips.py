"""How the books of vLLM's older releases go wrong past the gaps of their profiles.

`diff` stops at those gaps, so it does not vouch for these. They serve to name a fault, and only where they fail at the
same step and in the same way as the engine.
"""

from collections.abc import Iterable

from kvspec.harness.fake_model import PLACEHOLDER
from kvspec.reference.engine import EngineCore
from kvspec.reference.request import Chunk, Request, Tables
from kvspec.reference.results import Results
from kvspec.reference.scheduler import Admission, Scheduler
from kvspec.spec.arithmetic import Position, Tokens
from kvspec.spec.trace import Output, Traffic, WasReset


def _let_count(discarded: Iterable[Chunk]) -> None:
    """Their tokens are sent after all."""
    for chunk in discarded:
        chunk.request.discarded.remove(chunk)
        chunk.request.stale.append(chunk)


def _go_on_from(request: Request, position: Position) -> None:
    """The next turn drops one token. Past a turn's end that is this one, and not the last that was sampled."""
    if position > request.settled == request.known - 1:
        request.text.extend([PLACEHOLDER])
    request.settled = position


class StepsOutliveTheirTurn(Results):
    """The next turn starts after the steps that are in flight at the end of a turn, and gets their output."""

    carried: tuple[Chunk, ...] = ()

    def end_turn(self, request: Request) -> None:
        position, self.carried = request.position, (*self.carried, *request.in_flight)
        super().end_turn(request)
        _go_on_from(request, position)

    def settle(self, sampled: list[list[int]], traffic: Traffic) -> list[Output]:
        due = (chunk for chunk in self.scheduler.in_flight[0].chunks if chunk in self.carried)
        _let_count(chunk for chunk in due if chunk.request.status in ("waiting", "running"))
        return super().settle(sampled, traffic)


class TrimmedDraftsStayComputed(Results):
    """The next turn starts after the drafts that were accepted past the end of a turn."""

    def take_in(self, chunk: Chunk, sampled: list[int]) -> Output:
        output = super().take_in(chunk, sampled)
        if chunk.request.asked.streaming:
            _go_on_from(chunk.request, chunk.request.settled + len(sampled) - len(output.tokens))
        return output


class DiesWithNothingToCompute(Scheduler):
    """The engine dies if a turn starts past all its tokens."""

    def admit(self, request: Request, start: Position, tables: Tables, loaded: Tokens = 0) -> Admission:
        if start >= request.known:
            raise AssertionError("an admitted request has nothing to compute")
        return super().admit(request, start, tables, loaded)


class ResetDropsOneOutput(EngineCore):
    """With async scheduling a reset drops one output of each victim: if none is in flight, the next to be sampled."""

    owing: frozenset[str] = frozenset()

    def reset(self, preempt: bool) -> WasReset:
        victims = self.scheduler.running if preempt and self.scheduler.config.async_steps else []
        self.owing |= {each.name for each in victims if not each.samples_in_flight}
        spared = [chunk for each in victims for chunk in [chunk for chunk in each.in_flight if chunk.samples][1:]]
        reset = super().reset(preempt)
        _let_count(spared)
        return reset

    def execute(self, chunk: Chunk) -> list[int]:
        sampled, request = super().execute(chunk), chunk.request
        if sampled and request.name in self.owing:
            self.owing -= {request.name}
            # It stays in flight too, as its placeholder does in vLLM.
            request.discarded.append(chunk)
        return sampled


class VictimsReturnAtOnce(Scheduler):
    """A victim does not wait for the tokens of its steps in flight, so it samples them again."""

    def is_ready(self, request: Request) -> bool:
        return super().is_ready(request) or request.waits_for is None

    def reset_prefix_cache(self, preempt: bool) -> WasReset:
        victims = self.running if preempt and not self.config.async_steps else []
        spared = [chunk for each in victims for chunk in each.in_flight]
        reset = super().reset_prefix_cache(preempt)
        _let_count(spared)
        return reset


class AlignsAfterTheEncoder(Scheduler):
    """A chunk that the encoder has cut is aligned for Mamba states again, even if that makes it none."""

    def chunk(self, request: Request, start: Position, count: Tokens, loaded: Tokens = 0) -> Chunk:
        chunk = super().chunk(request, start, count, loaded)
        if self.layout.caches_states and chunk.count < count:
            return super().chunk(request, start, self.limits.align(self.ask(request, start), chunk.count), loaded)
        return chunk
