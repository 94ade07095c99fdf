"""The reference as an Engine: its worker, and the loop that keeps steps in flight."""

from collections import deque
from dataclasses import dataclass

from kvspec.harness.fake_model import PLACEHOLDER, Sequence, text_of
from kvspec.harness.media import items_of
from kvspec.reference.allocator import real_blocks
from kvspec.reference.request import Chunk, Rank, Request, Turn
from kvspec.reference.results import settle
from kvspec.reference.rules import SOUND, Rules
from kvspec.reference.scheduler import Scheduler
from kvspec.reference.startup import accepted_layout
from kvspec.reference.step import plan_step
from kvspec.spec.config import Config
from kvspec.spec.scenario import Add, Input, PauseMode
from kvspec.spec.trace import Audit, BlocksByGroup, Scheduled, Settled, Trace, Traffic, WasReset, Work, changed_holdings


@dataclass(frozen=True)
class Reference:
    rules: Rules = SOUND

    def start(self, config: Config, trace: Trace) -> "ReferenceInstance":
        return ReferenceInstance(Scheduler(config, accepted_layout(config, self.rules), self.rules), trace)


class ReferenceInstance:
    def __init__(self, scheduler: Scheduler, trace: Trace) -> None:
        self.scheduler, self.layout, self.rules, self.trace = scheduler, scheduler.layout, scheduler.rules, trace
        self.requests: dict[str, Request] = {}
        self.sequences: dict[str, Sequence] = {}
        self.results: deque[tuple[list[list[int]], Traffic]] = deque()
        self.held: dict[str, BlocksByGroup] = {}
        self.is_resting = False
        """The newest step is empty, and no other is to follow until something changes."""

    def add(self, request: Add, time: int) -> None:
        self.rules.on_add(self.layout, request)
        rank = Rank(request.priority, time, len(self.requests), request.request)
        turn = Turn(request.prompt_length, 1 if self.layout.pooling else request.max_tokens, request.stop_token)
        added = Request(request, rank, text_of(request.prompt), items_of(request, self.layout), turn)
        added.waits_for = "grammar" if request.grammar else None
        self.requests[added.name], self.is_resting = added, False
        self.scheduler.outside.expect(request)
        self.scheduler.queue.append(added)

    def add_input(self, turn: Input, time: int) -> None:
        self.is_resting = False
        self.scheduler.give_input(self.requests[turn.request], (turn, time))

    def end_input(self, request: str, time: int) -> None:
        self.is_resting = False
        self.scheduler.give_input(self.requests[request], None)

    def abort(self, request: str) -> None:
        self.scheduler.remove(self.requests[request], aborted=True)

    def pause(self, mode: PauseMode | None) -> None:
        self.scheduler.pause = mode

    def reset(self, preempt: bool) -> WasReset:
        return self.scheduler.reset(preempt)

    def has_work(self) -> bool:
        return self.scheduler.has_work() or bool(self.results)

    def step(self) -> None:
        """Issues a step, and settles the oldest unless another is to be issued first."""
        if self._may_issue():
            has_tokens = self._issue()
            has_room = len(self.results) < self.layout.steps_in_flight
            if has_room and self.rules.issues_another(has_tokens, self._may_issue()):
                return
        sampled, traffic = self.results.popleft()
        self.is_resting = self.is_resting and not sampled and bool(self.results)
        self.trace.append(Settled(settle(self.scheduler, sampled, traffic)))

    def audit(self) -> Audit:
        return Audit(self._holdings(), self.scheduler.pool.free_blocks())

    def _may_issue(self) -> bool:
        return not self.is_resting and self.scheduler.has_work()

    def _issue(self) -> bool:
        scheduler = self.scheduler
        plan = plan_step(scheduler)
        sampled, traffic = list(map(self._execute, plan.chunks)), scheduler.outside.step()
        self.results.append((sampled, traffic))
        before, self.held = self.held, self._holdings()
        self.trace.append(
            Scheduled(
                work=list(map(_work, plan.chunks, sampled)),
                free=scheduler.pool.free,
                held=changed_holdings(before, self.held),
                preempted=plan.preempted,
                refused=plan.refused,
                released=scheduler.ended,
                zeroed=scheduler.allocator.to_zero,
                retained=tuple(block for _, blocks in scheduler.in_flight for block in blocks),
                traffic=traffic,
                dropped=scheduler.encoder.announce(plan.chunks),
                encoded=[(chunk.request.name, index) for chunk in plan.chunks for index in chunk.items],
            )
        )
        scheduler.ended, scheduler.allocator.to_zero = [], []
        if not plan.chunks and self.rules.rests_after_empty_step(self.layout):
            self.is_resting = not plan.awaits_a_rest
        return bool(plan.chunks)

    def _execute(self, chunk: Chunk) -> list[int]:
        request, layout = chunk.request, self.layout
        if chunk.admitted:
            self.sequences[request.name] = Sequence(request.asked, request.text.tokens, chunk.start, layout)
        sequence = self.sequences[request.name]
        if request.in_flight == [chunk]:
            sequence.rewind(chunk.start, request.known)
        sampled = sequence.run(chunk.count, chunk.drafts)
        if sampled and self.rules.may_guess(layout, request):
            # With steps overlapping, the next is planned before these drafts exist, so it books room for all.
            allowed = sequence.proposal[: sequence.allowed + self.rules.drafts_past_grammar()]
            request.drafts = [PLACEHOLDER] * layout.drafts if layout.steps_in_flight > 1 else allowed
        return sampled

    def _holdings(self) -> dict[str, BlocksByGroup]:
        scheduler = self.scheduler
        holders = (*scheduler.running, *scheduler.queue, *(request for request, _ in scheduler.lingering.values()))
        return {request.name: tuple(map(real_blocks, request.tables)) for request in holders if request.tables}


def _work(chunk: Chunk, sampled: list[int]) -> Work:
    return Work(
        chunk.request.name,
        chunk.start,
        chunk.count,
        drafts=len(chunk.drafts),
        accepted=len(sampled[1:]),
        admitted=chunk.admitted,
        new_blocks=tuple(map(tuple, chunk.new_blocks)),
    )
