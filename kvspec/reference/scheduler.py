"""The step: running requests first, preempting if the pool is full, then admissions."""

from dataclasses import dataclass, field

from kvspec.reference.allocator import Allocator
from kvspec.reference.pool import Pool
from kvspec.reference.prefix_cache import PrefixCache, Tables
from kvspec.reference.request import Chunk, Request
from kvspec.reference.rules import Rules
from kvspec.reference.sizing import Ask
from kvspec.spec.arithmetic import Position, Tokens
from kvspec.spec.config import Config
from kvspec.spec.layout import Layout
from kvspec.spec.trace import Output


@dataclass
class Plan:
    chunks: list[Chunk] = field(default_factory=list)
    preempted: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)


class Scheduler:
    def __init__(self, config: Config, layout: Layout, rules: Rules) -> None:
        self.config, self.layout, self.rules = config, layout, rules
        self.pool = Pool(layout.pool_blocks)
        self.allocator = Allocator(layout, self.pool, rules)
        self.cache = PrefixCache(layout, self.pool, rules)
        self.waiting: list[Request] = []
        self.running: list[Request] = []
        self.ended: list[str] = []
        """The endings that the worker has yet to hear of."""

    def enqueue(self, request: Request) -> None:
        self.waiting.append(request)
        self.waiting.sort(key=lambda each: self.rules.order(each.rank, self.config.priority))

    def remove(self, request: Request, aborted: bool) -> None:
        """Its blocks are free at once, even with a step in flight, because steps run in the order issued."""
        (self.running if request.tables else self.waiting).remove(request)
        self.allocator.release_all(request, aborted)
        request.in_flight = []
        self.ended.append(request.name)

    def schedule(self) -> Plan:
        plan = Plan()
        for request in self.running.copy():
            if request.tables and not request.is_about_to_finish:
                self._continue(request, plan)
        # A step that had to preempt has no room for newcomers.
        while self.waiting and not plan.preempted and self._admit(self.waiting[0], plan):
            self.running.append(self.waiting.pop(0))
        for chunk in plan.chunks:
            chunk.request.in_flight.append(chunk)
            chunk.request.drafts = []
        return plan

    def settle(self, chunk: Chunk, sampled: list[int]) -> Output | None:
        """Takes in a chunk's result, unless its request has ended or been preempted since."""
        request = chunk.request
        if chunk not in request.in_flight:
            return None
        request.in_flight.remove(chunk)
        start = request.settled
        certain_end = start + chunk.count - len(chunk.drafts)
        request.settled = certain_end + len(sampled[1:])
        output = Output(request.name, [])
        for token in sampled:
            request.text.extend([token])
            output.tokens.append(token)
            output.ending = self.rules.ending(request.asked, token, len(request.text), self.layout.max_model_len)
            if output.ending:
                break
        self.cache.publish(request, start, certain_end)
        if output.ending:
            self.remove(request, aborted=False)
        return output if sampled else None

    def _continue(self, request: Request, plan: Plan) -> None:
        count = self._count(request, request.position, request.undrafted + len(request.drafts), plan)
        if count <= 0:
            return
        self.allocator.release_behind(request)
        while request.tables:
            fitted = self._fit(request, request.position, count, request.tables, plan)
            if not self.rules.must_make_room(not fitted, len(self.pool.free)):
                return
            if self.running == [request] and (fitted or (request.in_flight and self.rules.waits_when_alone)):
                return  # Nobody else has blocks to give, but its own step in flight may release some.
            rank = self.rules.victim([each.rank for each in self.running], self.config.priority)
            self._preempt(next(each for each in self.running if each.rank == rank), plan)
            if fitted:
                return

    def _admit(self, request: Request, plan: Plan) -> bool:
        if len(self.running) >= self.layout.max_running:
            return False
        crowded = self.running and self.allocator.blocks_for_prompt(request) > len(self.pool.free)
        if self.config.reserve_full_prompt and crowded:
            return False
        start, tables = self.cache.longest_hit(request)
        count = self._count(request, start, len(request.text) - start, plan)
        if not self._fit(request, start, count, tables, plan):
            return False
        request.settled, request.tables = start, tables
        return True

    def _count(self, request: Request, start: Position, wanted: Tokens, plan: Plan) -> Tokens:
        alone = len(self.running) + len(self.waiting) == 1
        taken = sum(chunk.count for chunk in plan.chunks)
        ask = Ask(start, wanted, len(request.text), not request.tables, alone, taken, len(plan.chunks))
        return self.rules.count(self.layout, ask)

    def _fit(self, request: Request, start: Position, count: Tokens, tables: Tables, plan: Plan) -> bool:
        """Adds a chunk to the plan if its blocks fit. A request that is alone settles for a shorter one."""
        undrafted = max(1, len(request.text) - start)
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
        """The victim loses its blocks and its steps in flight. It keeps its output, and computes it again."""
        self.running.remove(request)
        self.allocator.release_all(request)
        request.settled, request.in_flight, request.drafts = 0, [], []
        plan.chunks = [chunk for chunk in plan.chunks if chunk.request is not request]
        plan.preempted.append(request.name)
        self.enqueue(request)
