"""A step in the making: what is in it, and what it costs to add a chunk."""

from kvspec.reference.request import Chunk, Request, Tables
from kvspec.reference.scheduler import Scheduler
from kvspec.reference.sizing import Ask
from kvspec.spec.arithmetic import Blocks, Position, Tokens


class Plan:
    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler, self.layout, self.rules = scheduler, scheduler.layout, scheduler.rules
        self.chunks: list[Chunk] = []
        self.preempted: list[str] = []
        self.refused: list[str] = []
        self.awaits_a_rest = False
        """A request that needs a step is sitting this one out."""
        self.has_company = len(scheduler.running) + len(scheduler.queue) > 1

    @property
    def budget(self) -> Tokens:
        return self.rules.budget_left(self.layout, sum(chunk.count for chunk in self.chunks), len(self.chunks))

    def ask(self, request: Request, start: Position) -> Ask:
        continued = [chunk.request for chunk in self.chunks if not chunk.admitted]
        return Ask(
            start,
            wanted=request.undrafted(start) + len(request.drafts),
            known=request.known,
            admitted=not request.is_running,
            alone=not self.has_company,
            tokens_taken=sum(chunk.count for chunk in self.chunks),
            requests_taken=len(self.chunks),
            outputs=request.known - request.prompt,
            fork=request.reuse.fork,
            decodes=sum(each.is_decoding for each in continued),
            prefills=sum(not each.is_decoding for each in continued),
        )

    def chunk(self, request: Request, start: Position, count: Tokens, loaded: Tokens = 0) -> Chunk:
        """Up to `count` tokens, as far as their media allow."""
        if self.layout.encoder and self.layout.encoder.whole_items:
            rest = sum(item.end - start for item in request.items if item.start <= start < item.end)
            count = self.rules.stretch(count, rest, self.budget)
        spent = sum(chunk.request.items[index].length for chunk in self.chunks for index in chunk.items)
        count, items = self.scheduler.encoder.cut(request, start, count, spent)
        undrafted = request.undrafted(start)
        drafts = request.drafts[: max(0, count - undrafted)]
        return Chunk(request, start, count, drafts, count >= undrafted, not request.is_running, loaded, items)

    def fit(self, chunk: Chunk, tables: Tables, reserve: Blocks = 0) -> bool:
        """Adds a chunk if its blocks fit. A request that is alone settles for a shorter one, or evicts a parked one."""
        scheduler, request, least = self.scheduler, chunk.request, self.rules.least_chunk(self.layout)
        alone = scheduler.running in ([], [request]) and not request.in_flight
        while not scheduler.allocator.allocate(chunk, tables, reserve):
            self.refused.append(request.name)
            if alone and chunk.count > least:
                chunk = self.chunk(request, chunk.start, max(least, chunk.count // 2), chunk.loaded)
            elif not (alone and self._evict_parked(request)):
                return False
        if chunk.count:
            self.chunks.append(chunk)
            scheduler.encoder.enter(chunk)
        return True

    def preempt(self, request: Request) -> None:
        self.scheduler.preempt(request, self.rules.keeps_lost_tokens(self.layout))
        self.chunks = [chunk for chunk in self.chunks if chunk.request is not request]
        self.preempted.append(request.name)

    def _evict_parked(self, asker: Request) -> bool:
        for request in reversed(self.scheduler.queue.in_order()) if self.rules.evicts_parked() else ():
            if request.tables and request is not asker and not request.is_loading and self.scheduler.can_free(request):
                self.preempt(request)
                return True
        return False
