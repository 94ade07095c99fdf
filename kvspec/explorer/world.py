"""One state of a model: the reference, its clients, and the contract's monitors with their shadow memory."""

from kvspec.contract.judge import Judge
from kvspec.reference.engine import Reference, ReferenceInstance
from kvspec.reference.pool import NULL_BLOCK
from kvspec.reference.request import Request
from kvspec.reference.rules import Rules
from kvspec.spec.config import Config
from kvspec.spec.finding import Violation
from kvspec.spec.player import Player
from kvspec.spec.scenario import Abort, Add, Event, Step
from kvspec.spec.trace import Drained, Idle, Settled, Trace


class World:
    def __init__(self, rules: Rules, config: Config) -> None:
        self.trace: Trace = []
        self.engine: ReferenceInstance = Reference(rules).start(config, self.trace)
        self.player = Player(self.engine, self.trace)
        self.judge = Judge(self.engine.layout)

    def moves(self, arrivals: list[list[Add]], aborts: bool) -> list[Event]:
        """`arrivals` has the choices for the first request, for the second, and so on."""
        moves: list[Event] = [Step()] if self.engine.has_work() else []
        if (arrived := len(self.player.seen)) < len(arrivals):
            moves += arrivals[arrived]
        return [*moves, *map(Abort, self.judge.books.pending if aborts else ())]

    def apply(self, event: Event) -> tuple[Violation | None, bool]:
        """The event's first violation, and whether it sends a token to a client."""
        self.player.attempt(lambda: self.player.apply(event))
        if not self.engine.has_work():
            self.trace += [Idle(), Drained("idle", self.engine.audit())]
        violation = next(filter(None, map(self.judge.observe, self.trace)), None)
        emits = any(isinstance(record, Settled) and record.outputs for record in self.trace)
        self.trace.clear()
        self.judge.situations.clear()
        self._forget_what_no_one_may_use()
        return violation, emits

    def _forget_what_no_one_may_use(self) -> None:
        """Stale content and stale table entries could only excuse a bad read, so dropping them hides nothing."""
        pool, memory = self.engine.scheduler.pool, self.judge.memory
        for block in pool.free_blocks():
            if block not in pool.keys:
                memory.shadow.wipe(block)
        memory.writers = {}
        for account in self.judge.books.pending.values():
            held = {block for blocks in account.held for block in blocks}
            tables = account.tables if account.running else []
            account.tables = [[block if block in held else NULL_BLOCK for block in table] for table in tables]

    def canonical(self) -> object:
        """All that decides the future, with requests numbered in order of arrival and blocks in order of use."""
        scheduler, books = self.engine.scheduler, self.judge.books
        pool, shadow = scheduler.pool, self.judge.memory.shadow.blocks
        live = [self.engine.requests[name] for name in books.pending]
        number = {request.name: index for index, request in enumerate(live)}
        used = [block for request in live for table in request.tables for block in table]
        blocks = dict.fromkeys([NULL_BLOCK, *used, *sorted(pool.references), *pool.free_blocks()])
        rename = {block: index for index, block in enumerate(blocks)}
        instants = sorted({request.rank.arrival for request in live} | {self.player.clock})
        return (
            len(self.player.seen),
            len(instants) if scheduler.config.priority else 0,
            [self._request(request, rename, instants) for request in live],
            [number[request.name] for request in scheduler.running],
            [number[request.name] for request in scheduler.queue.in_order()],
            [
                [(number.get(work.request), work.drafts, work.accepted) for work in step.work]
                for step in books.in_flight
            ],
            [(pool.references.get(block), pool.keys.get(block), shadow.get(block)) for block in blocks],
            [[rename[block] for block in free] for free in (pool.spare, pool.warm)],
            sorted([rename[block] for block in copies] for copies in pool.cached.values() if len(copies) > 1),
            scheduler.cache.turns,
            bool(scheduler.ended),
            any(
                each.ended and each.worker_remembers and each.name not in scheduler.ended
                for each in books.accounts.values()
            ),
            books.empty_steps,
        )

    def _request(self, request: Request, rename: dict[int, int], instants: list[int]) -> object:
        name, account = request.name, self.judge.books.accounts[request.name]
        priority = self.engine.scheduler.config.priority
        common = (
            [value for field, value in vars(request.asked).items() if field not in ("request", "tied")],
            instants.index(request.rank.arrival) if priority else 0,
            len(request.text),
            account.known,
            account.delivered,
            account.admissions > 0,
            account.running,
            [chunk.samples for chunk in request.outdated],
        )
        if not request.tables:
            return common
        sequence = self.engine.sequences[name]
        return (
            common,
            [[rename[block] for block in table] for table in (*request.tables, *account.tables, *account.held)],
            [(chunk.count, chunk.drafts, chunk.samples) for chunk in request.in_flight],
            (request.settled, request.drafts, account.computed),
            (request.is_decoding, vars(request.reuse)),
            (sequence.computed, len(sequence.text), sequence.guesses, sequence.rounds % len(sequence.script)),
            [self.judge.memory.state_columns.get((name, index)) for index in range(len(request.tables))],
        )
