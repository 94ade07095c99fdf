"""The step: running requests first, preempting if the pool is full, then admissions."""

from kvspec.reference.admission import admit_queued
from kvspec.reference.plan import Plan
from kvspec.reference.request import Request
from kvspec.reference.scheduler import Scheduler


def plan_step(scheduler: Scheduler) -> Plan:
    plan = Plan(scheduler)
    scheduler.cache.planned_states.clear()
    if scheduler.pause != "keep":
        _Round(plan).go_through_running()
    admit_queued(plan)
    plan.awaits_a_rest = any(each.rest and not _needs_no_step(scheduler, each) for each in scheduler.running)
    for request in (*scheduler.running, *scheduler.queue):
        request.rest = max(0, request.rest - 1)
    for chunk in plan.chunks:
        request = chunk.request
        request.in_flight.append(chunk)
        request.drafts, request.is_decoding, request.load = [], chunk.samples, None
        if chunk.samples and scheduler.config.async_steps:
            request.rest = plan.rules.rest_after_sampling(plan.layout)
        scheduler.encoder.release(request, chunk.end)
    scheduler.in_flight.append((plan.chunks, []))
    return plan


def _needs_no_step(scheduler: Scheduler, request: Request) -> bool:
    """The steps in flight are sure to end its turn."""
    sure = scheduler.rules.sure_outputs(request.samples_in_flight)
    return (
        sure > 0 and not scheduler.layout.pooling and request.known - request.prompt + sure >= request.turn.max_tokens
    )


class _Round:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.scheduler, self.rules = plan, plan.scheduler, plan.rules
        self.skipped: list[Request] = []
        """The running requests whose turn has passed without tokens."""
        self.turns_lost = 0

    def go_through_running(self) -> None:
        for request in self.scheduler.running.copy():
            if not request.is_running:
                continue
            if self.turns_lost:
                self.turns_lost -= 1
                self.skipped.append(request)
            elif self._must_wait(request) or not self._continue(request):
                self.skipped.append(request)

    def _must_wait(self, request: Request) -> bool:
        """Only async scheduling plans a step on a token that is still being sampled."""
        runs_ahead = self.scheduler.config.async_steps and self.rules.may_guess(self.plan.layout, request)
        awaits_token = request.samples_in_flight > 0 and (self.plan.layout.pooling or not runs_ahead)
        return awaits_token or request.rest > 0 or _needs_no_step(self.scheduler, request)

    def _continue(self, request: Request) -> bool:
        plan, scheduler, start = self.plan, self.scheduler, request.position
        chunk = plan.chunk(request, start, self.rules.count(plan.layout, plan.ask(request, start)))
        if chunk.count <= 0:
            return False
        scheduler.allocator.release_behind(request)
        while request.is_running:
            fitted = plan.fit(chunk, request.tables)
            if not self.rules.must_make_room(not fitted, scheduler.pool.free):
                return fitted
            if scheduler.running == [request] and (fitted or self.rules.waits_for_itself(self._outstanding())):
                return fitted
            if not self._preempt_for(request) or fitted:
                return fitted
        return False

    def _outstanding(self) -> int:
        scheduler = self.scheduler
        loads = sum(request.waits_for == "load" for request in scheduler.queue)
        return loads + len(scheduler.lingering) + sum(bool(chunks) for chunks, _ in scheduler.in_flight)

    def _preempt_for(self, asker: Request) -> bool:
        """A victim that cannot be taken out yet is left alone, and the running requests get nothing more."""
        scheduler = self.scheduler
        rank = self.rules.victim([each.rank for each in scheduler.running], scheduler.config.priority)
        victim = next(each for each in scheduler.running if each.rank == rank)
        encodings = [
            chunk for chunk in self.plan.chunks if chunk.request is victim and self.rules.takes_back_encoding()
        ]
        if not scheduler.can_free(victim) or not all(map(scheduler.encoder.take_back, encodings)):
            self.turns_lost = len(scheduler.running)
            return False
        self.turns_lost += self.rules.turns_lost(victim is asker, victim in self.skipped, len(scheduler.running))
        self.plan.preempt(victim)
        return True
