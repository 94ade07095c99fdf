"""The contract's own record of each request. The engine may have lost one, so it is never asked."""

from collections import Counter, deque
from dataclasses import dataclass, field
from itertools import chain

from kvspec.spec.arithmetic import BlockId, Position, Tokens
from kvspec.spec.fake_model import Text, text_of
from kvspec.spec.layout import Layout
from kvspec.spec.scenario import Add
from kvspec.spec.trace import Aborted, Arrived, BlocksByGroup, Record, Scheduled, Settled, Work


@dataclass
class Account:
    request: Add
    arrival: int
    index: int
    text: Text
    """The prompt, then the fake model's continuation as far as anyone has needed it."""
    known: Tokens
    """The prompt and every token that the worker has sampled."""
    delivered: Tokens = 0
    computed: Position = 0
    running: bool = False
    ended: bool = False
    admissions: int = 0
    worker_remembers: bool = False
    tables: list[list[BlockId]] = field(default_factory=list)
    held: BlocksByGroup = ()

    @property
    def name(self) -> str:
        return self.request.request


@dataclass(frozen=True)
class Span:
    """The positions that one request really computes in a step."""

    account: Account
    work: Work
    start: Position

    @property
    def end(self) -> Position:
        return self.start + self.work.count

    @property
    def certain_end(self) -> Position:
        """The end of the tokens that are no drafts."""
        return self.end - self.work.drafts

    @property
    def kept_end(self) -> Position:
        return self.certain_end + self.work.accepted

    def __str__(self) -> str:
        return f"request {self.account.name} (positions {self.start} to {self.end - 1})"


class Books:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.accounts: dict[str, Account] = {}
        self.pending: dict[str, Account] = {}
        self.in_flight: deque[Scheduled] = deque()
        self.holders: Counter[BlockId] = Counter()
        self.empty_steps = 0
        """Empty steps in a row, with work pending and no tokens in flight."""

    def work_in_flight(self, account: Account) -> list[Work]:
        return [work for step in self.in_flight for work in step.work if work.request == account.name]

    def spans(self, step: Scheduled) -> list[Span]:
        """Where a step's work lands. Call it before the step is entered."""
        accounts = (self.accounts[work.request] for work in step.work)
        return [
            Span(account, work, work.start if work.admitted else account.computed)
            for account, work in zip(accounts, step.work, strict=True)
        ]

    def enter(self, record: Record) -> None:
        if isinstance(record, Arrived):
            request = record.request
            text = text_of(request.prompt)
            account = Account(request, record.time, len(self.accounts), text, known=len(text))
            self.accounts[account.name] = self.pending[account.name] = account
        elif isinstance(record, Aborted):
            self._close(self.accounts[record.request])
        elif isinstance(record, Scheduled):
            self._enter_step(record)
        elif isinstance(record, Settled):
            self.in_flight.popleft()
            for output in record.outputs:
                self.accounts[output.request].delivered += len(output.tokens)
                if output.ending:
                    self._close(self.accounts[output.request])

    def _close(self, account: Account) -> None:
        account.ended, account.running = True, False
        self.pending.pop(account.name, None)

    def _enter_step(self, step: Scheduled) -> None:
        waiting_on_nothing = self.pending and not any(earlier.work for earlier in self.in_flight)
        self.empty_steps = self.empty_steps + 1 if waiting_on_nothing and not step.work else 0
        self.in_flight.append(step)
        for name in step.preempted:
            self.accounts[name].running = False
        for name in step.released:
            self.accounts[name].worker_remembers = False
        for name, held in step.held.items():
            self._hold(self.accounts[name], held)
        for span in self.spans(step):
            self._advance(span)

    def _hold(self, account: Account, held: BlocksByGroup) -> None:
        self.holders.update(chain.from_iterable(held))
        for block in chain.from_iterable(account.held):
            self.holders[block] -= 1
            if not self.holders[block]:
                del self.holders[block]
        account.held = held

    def _advance(self, span: Span) -> None:
        account = span.account
        if span.work.admitted:
            account.running = account.worker_remembers = True
            account.admissions += 1
            account.tables = [[] for _ in self.layout.groups]
        for table, new_blocks in zip(account.tables, span.work.new_blocks, strict=False):
            table += new_blocks
        account.computed = span.kept_end
        account.known = max(account.known, span.kept_end + 1)
        account.text.continue_to(account.known)
