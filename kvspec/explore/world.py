"""One state of a model: the reference, its clients, and the contract's monitors with their shadow memory."""

from kvspec.contract.judge import Judge
from kvspec.explore.canonical import Canonical
from kvspec.harness.player import Player
from kvspec.reference.engine import Reference
from kvspec.reference.pool import NULL_BLOCK
from kvspec.spec.config import Config
from kvspec.spec.finding import Violation
from kvspec.spec.scenario import Abort, Add, Event, Step
from kvspec.spec.trace import Drained, Idle, Settled, Trace


class World:
    def __init__(self, reference: Reference, config: Config) -> None:
        self.trace: Trace = []
        self.engine = reference.start(config, self.trace)
        self.player = Player(self.engine, self.trace)
        self.judge = Judge(self.engine.layout)

    def moves(self, arrivals: list[list[Add]], aborts: bool) -> list[Event]:
        """`arrivals` has the choices for the first request, for the second, and so on."""
        moves: list[Event] = [Step()] if self.engine.has_work() else []
        if (arrived := len(self.player.seen)) < len(arrivals):
            moves += arrivals[arrived]
        return [*moves, *map(Abort, self.judge.history.pending if aborts else ())]

    def apply(self, event: Event) -> tuple[Violation | None, bool]:
        """The event's first violation, and whether it sends a token to a client."""
        self.player.attempt(lambda: self.player.apply(event))
        if not self.engine.has_work():
            self.trace += [Idle(), Drained("idle", self.engine.audit())]
        violation = next(filter(None, map(self.judge.observe, self.trace)), None)
        emits = any(isinstance(record, Settled) and record.outputs for record in self.trace)
        self.trace.clear()
        self._forget_what_no_one_may_use()
        return violation, emits

    def _forget_what_no_one_may_use(self) -> None:
        """Stale content and stale table entries could only excuse a bad read, so dropping them hides nothing."""
        pool, memory = self.engine.scheduler.kv.pool, self.judge.memory
        for block in pool.free_blocks():
            if block not in pool.keys:
                memory.shadow.wipe(block)
                memory.clean.discard(block)
        memory.writers, memory.touched = {}, []
        memory.shadow.trusted, memory.shadow.readers = {}, {}
        for account in self.judge.history.pending.values():
            held = {block for blocks in account.held for block in blocks}
            tables = account.tables if account.running else []
            account.tables = [[block if block in held else NULL_BLOCK for block in table] for table in tables]

    def canonical(self) -> object:
        return Canonical(self.engine, self.judge).state(len(self.player.seen), self.player.clock)
