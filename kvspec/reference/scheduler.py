"""The step: running requests first, preempting if the pool is full, then admissions."""

from dataclasses import dataclass, field

from kvspec.reference.allocator import Allocator
from kvspec.reference.request import Chunk, Request, Tables
from kvspec.reference.rules import Rules
from kvspec.reference.sizing import Ask
from kvspec.spec.arithmetic import Position, Tokens
from kvspec.spec.config import Config
from kvspec.spec.fake_model import PLACEHOLDER
from kvspec.spec.layout import Layout
from kvspec.spec.trace import Output


@dataclass
class Plan:
    chunks: list[Chunk] = field(default_factory=list)
    preempted: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    skipped: list[Request] = field(default_factory=list)
    """The running requests whose turn has passed without tokens."""
    turns_lost: int = 0


class Scheduler:
    def __init__(self, config: Config, layout: Layout, rules: Rules) -> None:
        self.config, self.layout, self.rules = config, layout, rules
        self.allocator = Allocator(layout, rules)
        self.pool, self.cache = self.allocator.pool, self.allocator.cache
        self.waiting: list[Request] = []
        self.running: list[Request] = []
        self.ended: list[str] = []
        """The endings that the worker has yet to hear of."""

    def has_requests(self) -> bool:
        return bool(self.waiting or self.running or self.ended)

    def enqueue(self, request: Request) -> None:
        self.waiting.append(request)
        self.waiting.sort(key=lambda each: self.rules.order(each.rank, self.config.priority))

    def remove(self, request: Request, aborted: bool) -> None:
        """Its blocks are free at once, even with a step in flight, because steps run in the order issued."""
        (self.running if request.tables else self.waiting).remove(request)
        self.allocator.release_all(request, aborted, finished=not aborted)
        request.in_flight, request.outdated = [], []
        self.ended.append(request.name)

    def schedule(self) -> Plan:
        plan = Plan()
        self.cache.planned_states.clear()
        for request in self.running.copy():
            if not request.tables:
                continue
            if plan.turns_lost:
                plan.turns_lost -= 1
                plan.skipped.append(request)
            elif not self._continue(request, plan):
                plan.skipped.append(request)
        # A step that had to preempt has no room for newcomers.
        while self.waiting and not plan.preempted and self._admit(self.waiting[0], plan):
            self.running.append(self.waiting.pop(0))
        for chunk in plan.chunks:
            chunk.request.in_flight.append(chunk)
            chunk.request.drafts, chunk.request.is_decoding = [], chunk.samples
        return plan

    def settle(self, chunk: Chunk, sampled: list[int]) -> Output | None:
        """Takes in a chunk's result, unless its request has ended since."""
        request = chunk.request
        if chunk not in (*request.in_flight, *request.outdated):
            return None
        output = Output(request.name, [])
        for token in sampled:
            request.text.extend([token])
            output.tokens.append(token)
            output.ending = self.rules.ending(request.asked, token, request.known, self.layout.max_model_len)
            if output.ending:
                break
        if chunk in request.outdated:
            request.outdated.remove(chunk)
        else:
            request.in_flight.remove(chunk)
            chunk.start = request.settled
            request.settled = chunk.certain_end + len(output.tokens[1:])
            self.cache.publish(chunk, self.rules.published_when_settled(self.layout, request))
        if output.ending:
            self.remove(request, aborted=False)
        return output if sampled else None

    def _continue(self, request: Request, plan: Plan) -> bool:
        start = request.position
        count = self.rules.count(self.layout, self._ask(request, start, plan))
        if count <= 0 or request.is_about_to_finish:
            return False
        self.allocator.release_behind(request)
        while request.tables:
            fitted = self._fit(request, start, count, request.tables, plan)
            if not self.rules.must_make_room(not fitted, self.pool.free):
                return fitted
            if self.running == [request] and (fitted or self.rules.waits_for_itself(len(request.in_flight))):
                return fitted
            rank = self.rules.victim([each.rank for each in self.running], self.config.priority)
            victim = next(each for each in self.running if each.rank == rank)
            plan.turns_lost += self.rules.turns_lost(victim is request, victim in plan.skipped, len(self.running))
            self._preempt(victim, plan)
            if fitted:
                return True
        return False

    def _admit(self, request: Request, plan: Plan) -> bool:
        if len(self.running) >= self.layout.max_running:
            return False
        hits = self.cache.look_up(request)
        ask = self._ask(request, request.reuse.hit, plan)
        if (count := self.rules.count(self.layout, ask)) <= 0:
            return False
        crowded = self.config.reserve_full_prompt and not self.allocator.prompt_fits(request, hits, not self.running)
        if crowded or not self.cache.is_ready(request):
            plan.refused.append(request.name)
            return False
        request.drafts = [PLACEHOLDER] * self.rules.padding(self.layout, ask)
        if not self._fit(request, ask.start, count, hits, plan):
            request.drafts = []
            return False
        request.settled = ask.start
        return True

    def _ask(self, request: Request, start: Position, plan: Plan) -> Ask:
        continued = [chunk.request for chunk in plan.chunks if not chunk.admitted]
        return Ask(
            start,
            wanted=request.undrafted(start) + len(request.drafts),
            known=request.known,
            admitted=not request.tables,
            alone=len(self.running) + len(self.waiting) == 1,
            tokens_taken=sum(chunk.count for chunk in plan.chunks),
            requests_taken=len(plan.chunks),
            outputs=request.known - request.prompt,
            fork=request.reuse.fork,
            decodes=sum(each.is_decoding for each in continued),
            prefills=sum(not each.is_decoding for each in continued),
        )

    def _fit(self, request: Request, start: Position, count: Tokens, tables: Tables, plan: Plan) -> bool:
        """Adds a chunk to the plan if its blocks fit. A request that is alone settles for a shorter one."""
        undrafted = request.undrafted(start)
        alone = self.running in ([], [request]) and not request.in_flight
        while count > 0:
            drafts = request.drafts[: max(0, count - undrafted)]
            chunk = Chunk(request, start, count, drafts, samples=count >= undrafted, admitted=not request.tables)
            if self.allocator.allocate(chunk, tables):
                plan.chunks.append(chunk)
                return True
            plan.refused.append(request.name)
            least = self.rules.least_chunk(self.layout)
            count = max(least, count // 2) if alone and count > least else 0
        return False

    def _preempt(self, request: Request, plan: Plan) -> None:
        """The victim loses its blocks. It keeps its output, and computes it again."""
        self.running.remove(request)
        self.allocator.release_all(request)
        request.outdated += request.in_flight
        request.settled, request.in_flight, request.drafts = 0, [], []
        plan.chunks = [chunk for chunk in plan.chunks if chunk.request is not request]
        plan.preempted.append(request.name)
        self.enqueue(request)
