"""Applies the whole contract to a trace, one record at a time."""

from collections import Counter
from collections.abc import Collection, Iterator

from kvspec.contract import allocation, ledger, limits, liveness, pause, policy
from kvspec.contract.accesses import accesses_are_right
from kvspec.contract.books import Books
from kvspec.contract.catalogue import OF_SCHEDULERS, WAIVABLE
from kvspec.contract.encoder import EncoderCache
from kvspec.contract.memory import Memory
from kvspec.contract.situations import situations, step_situations
from kvspec.contract.transfers import Transfers
from kvspec.spec.errors import KvspecError
from kvspec.spec.finding import Violation, key_of
from kvspec.spec.layout import Layout
from kvspec.spec.trace import Crashed, Drained, Idle, Record, Scheduled, Settled, WasReset

PROPERTIES = tuple(OF_SCHEDULERS)
POLICY_PROPERTIES = ("fairness", "no-thrash")


class Judge:
    """The first violation that is not waived ends a trace: each check relies on those before it having held.

    `waived` has keys and properties from `WAIVABLE`. Judging goes on past their violations.
    """

    def __init__(self, layout: Layout, waived: Collection[str] = ()) -> None:
        if waived and (refused := set(waived) - WAIVABLE):
            raise KvspecError(f"{min(refused)!r} cannot be waived")
        self.waived = waived
        self.excused: set[str] = set()
        """The keys of the violations that a waiver has let pass."""
        self.layout = layout
        self.books = Books(layout)
        self.memory = Memory(self.books)
        self.transfers = Transfers(self.books)
        self.encoder = EncoderCache(self.books, layout.encoder) if layout.encoder else None
        self.situations: Counter[str] = Counter()

    def observe(self, record: Record) -> Violation | None:
        checks = self._check_step(record) if isinstance(record, Scheduled) else self._check_other(record)
        for violation in checks:
            key = key_of(violation)
            if {violation.property, f"{violation.property}:{violation.clause}", key}.isdisjoint(self.waived):
                return violation
            self.excused.add(key)
        return None

    def _check_step(self, step: Scheduled) -> Iterator[Violation]:
        books, layout = self.books, self.layout
        yield from ledger.requests_are_live(books, step)
        spans = books.spans(step)
        self.situations.update(step_situations(books, self.memory.shadow, step, spans))
        yield from pause.step_is_allowed(books, step)
        yield from limits.batch_limits(books, step)
        for span in spans:
            yield from limits.request_limits(layout, span)
            yield from ledger.positions(books, step, span)
        if layout.policy:
            yield from policy.fairness(books, step, layout.policy)
            yield from policy.no_turn_is_lost(books, step)
            yield from policy.no_thrash(books, step)
        yield from policy.watermark(books, step)
        books.enter_step(step, spans)
        yield from allocation.blocks_add_up(books, step)
        yield from allocation.window_bound(books, step)
        yield from self.memory.run(step, [span for span in spans if not span.work.accesses])
        yield from accesses_are_right(layout, [span for span in spans if span.work.accesses])
        if layout.connector != "none":
            yield from self.transfers.check(step, self.memory.touched)
        if self.encoder:
            yield from self.encoder.run(step, spans)
        yield from liveness.progress(books, step)

    def _check_other(self, record: Record) -> Iterator[Violation]:
        books = self.books
        if isinstance(record, Settled):
            yield from ledger.outputs(books, record)
        elif isinstance(record, Idle):
            yield from liveness.no_request_is_lost(books)
            yield from pause.wait_is_over(books)
            yield from ledger.worker_is_told(books)
        elif isinstance(record, Drained):
            yield from liveness.completion(books, record)
            if not books.pending:
                yield from allocation.nothing_is_left(self.layout, record.audit)
                yield from self.encoder.nothing_is_left() if self.encoder else ()
        elif isinstance(record, WasReset) and record.done:
            # A reset stands for new weights, under which no KV from before is right.
            self.memory.shadow.clear()
        elif isinstance(record, Crashed):
            yield from liveness.no_crash(record)
        self.situations.update(situations(books, record))
        books.enter(record)
