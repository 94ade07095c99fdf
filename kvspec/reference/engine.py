"""The reference as an Engine: its start-up, its worker, and the loop that keeps steps in flight."""

from collections import deque
from dataclasses import dataclass

from kvspec.reference.allocator import real_blocks
from kvspec.reference.pool import NULL_BLOCK
from kvspec.reference.request import Chunk, Rank, Request
from kvspec.reference.rules import SOUND, Rules
from kvspec.reference.scheduler import Scheduler
from kvspec.spec.config import Config
from kvspec.spec.errors import Refused, Unsupported
from kvspec.spec.fake_model import PLACEHOLDER, Sequence, text_of
from kvspec.spec.layout import GroupLayout, Layout
from kvspec.spec.scenario import Add
from kvspec.spec.trace import Audit, BlocksByGroup, Scheduled, Settled, Trace, Work, changed_holdings


def layout_of(config: Config) -> Layout:
    drafter = next((i for i, group in enumerate(config.groups) if group.kind != "mamba"), None)
    state_distance = config.block_size if config.prefix_cache else config.max_model_len
    groups = tuple(
        GroupLayout(
            group.kind,
            state_distance if group.kind == "mamba" else config.block_size,
            group.span,
            has_drafter=index == drafter and config.lookahead > 0,
        )
        for index, group in enumerate(config.groups)
    )
    return Layout(
        groups=groups,
        block_size=config.block_size,
        pool_blocks=config.pool,
        reserved=(NULL_BLOCK,),
        max_model_len=config.max_model_len,
        token_budget=config.token_budget,
        max_running=config.max_running,
        long_prefill_threshold=config.long_prefill_threshold,
        chunked_prefill=config.chunked_prefill,
        whole_prompts=not config.chunked_prefill,
        prefix_cache=config.prefix_cache,
        steps_in_flight=2 if config.async_steps else 1,
        drafter=config.drafter,
        drafts=config.drafts,
        lookahead=config.lookahead,
        draft_slots=config.draft_slots,
        policy="priority" if config.priority else "fcfs",
    )


@dataclass(frozen=True)
class Reference:
    rules: Rules = SOUND

    def start(self, config: Config, trace: Trace) -> "ReferenceInstance":
        if config.engine_args:
            raise Unsupported("the reference takes no engine_args")
        if reason := self.rules.lacking(config):
            raise Unsupported(reason)
        layout = self.rules.adjust(config, layout_of(config))
        if reason := self.rules.limits_refusal(layout):
            raise Refused(reason)
        pool, needed = self.rules.pool_to_check(config, layout), self.rules.least_pool(layout)
        if pool < needed:
            raise Refused(f"one request can need a pool of {needed} blocks, but there are {pool}")
        return ReferenceInstance(Scheduler(config, layout, self.rules), trace)


class ReferenceInstance:
    def __init__(self, scheduler: Scheduler, trace: Trace) -> None:
        self.scheduler, self.layout, self.trace = scheduler, scheduler.layout, trace
        self.requests: dict[str, Request] = {}
        self.sequences: dict[str, Sequence] = {}
        self.in_flight: deque[list[tuple[Chunk, list[int]]]] = deque()
        self.held: dict[str, BlocksByGroup] = {}

    def add(self, request: Add, time: int) -> None:
        rank = Rank(request.priority, time, len(self.requests), request.request)
        self.requests[request.request] = Request(request, rank, text_of(request.prompt))
        self.scheduler.enqueue(self.requests[request.request])

    def abort(self, request: str) -> None:
        self.scheduler.remove(self.requests[request], aborted=True)

    def has_work(self) -> bool:
        return self.scheduler.has_requests() or bool(self.in_flight)

    def step(self) -> None:
        """Issues a step, and settles the oldest unless another is to be issued first."""
        if self.scheduler.has_requests():
            has_tokens = self._issue()
            has_room = len(self.in_flight) < self.layout.steps_in_flight
            if has_room and self.scheduler.rules.issues_another(has_tokens, self.scheduler.has_requests()):
                return
        outputs = [self.scheduler.settle(chunk, sampled) for chunk, sampled in self.in_flight.popleft()]
        self.trace.append(Settled([output for output in outputs if output]))

    def audit(self) -> Audit:
        return Audit(self._holdings(), self.scheduler.pool.free_blocks())

    def _issue(self) -> bool:
        plan = self.scheduler.schedule()
        results = [(chunk, self._execute(chunk)) for chunk in plan.chunks]
        self.in_flight.append(results)
        before, self.held = self.held, self._holdings()
        released, self.scheduler.ended = self.scheduler.ended, []
        work = [_work(chunk, sampled) for chunk, sampled in results]
        changed = changed_holdings(before, self.held)
        self.trace.append(Scheduled(work, self.scheduler.pool.free, changed, plan.preempted, plan.refused, released))
        return bool(work)

    def _execute(self, chunk: Chunk) -> list[int]:
        request, layout = chunk.request, self.layout
        if chunk.admitted:
            self.sequences[request.name] = Sequence(request.asked, request.text.tokens, chunk.start, layout)
        sequence = self.sequences[request.name]
        sampled = sequence.run(chunk.count, chunk.drafts)
        if sampled:
            # With steps overlapping, the next is planned before these drafts exist, so it books room for all.
            request.drafts = [PLACEHOLDER] * layout.drafts if layout.steps_in_flight > 1 else sequence.proposal
        return sampled

    def _holdings(self) -> dict[str, BlocksByGroup]:
        return {request.name: tuple(map(real_blocks, request.tables)) for request in self.scheduler.running}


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
