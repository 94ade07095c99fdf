"""What the trace so far says of each request, and of the steps in flight."""

from collections import Counter, deque
from itertools import zip_longest

from kvspec.contract.account import Account, Span
from kvspec.contract.spoilage import Spoilage
from kvspec.harness.media import items_of
from kvspec.spec.arithmetic import BlockId
from kvspec.spec.layout import Layout
from kvspec.spec.scenario import Add, PauseMode
from kvspec.spec.trace import (
    Aborted,
    Arrived,
    BlocksByGroup,
    Continued,
    InputEnded,
    Output,
    Paused,
    Record,
    Scheduled,
    Settled,
    Traffic,
    WasReset,
    Work,
    has_only_grown,
)


class Books:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.accounts: dict[str, Account] = {}
        self.pending: dict[str, Account] = {}
        self.in_flight: deque[Scheduled] = deque()
        self.work_by_step: deque[dict[str, Work]] = deque()
        self.losses: list[tuple[str, int]] = []
        """The requests that have given up blocks since the step before the latest, each with the group."""
        self.holders: Counter[BlockId] = Counter()
        self.spoilage = Spoilage(layout)
        self.pause: PauseMode | None = None
        self.loads_begun = 0
        self.empty_steps = 0
        """Empty steps in a row, with work pending and nothing outstanding."""

    def work_in_flight(self, account: Account) -> list[Work]:
        return [work[account.name] for work in self.work_by_step if account.name in work]

    def spans(self, step: Scheduled) -> list[Span]:
        """Where a step's work lands. Call it once, before the step is entered."""
        accounts = (self.accounts[work.request] for work in step.work)
        spans = [
            Span(
                account,
                work,
                work.start if work.admitted or account.may_rewind else account.computed,
                account.may_rewind,
            )
            for account, work in zip(accounts, step.work, strict=True)
        ]
        return self.spoilage.mark(step, spans)

    def enter(self, record: Record) -> None:
        """Any record but a step."""
        match record:
            case Arrived(request, time):
                self._open(request, time)
            case Continued(turn):
                self.accounts[turn.request].inputs.append(turn)
                self._go_on(self.accounts[turn.request])
            case InputEnded(name):
                self.accounts[name].takes_input = False
                self._go_on(self.accounts[name])
            case Aborted(name) if self.layout.confirms_aborts:
                self.accounts[name].is_aborted = True
            case Aborted(name):
                self._close(self.accounts[name])
            case Paused(mode):
                self.pause = mode
            case WasReset(_, preempted):
                for account in map(self.accounts.__getitem__, preempted):
                    account.running, account.keeps_a_seat = False, self.layout.worker_keeps_seats
            case Settled(outputs, ends_step):
                if ends_step:
                    self._hear(self.in_flight.popleft().traffic)
                    self.work_by_step.popleft()
                    self.spoilage.settle(self.pending.values())
                for output in outputs:
                    self._deliver(output)

    def enter_step(self, step: Scheduled, spans: list[Span]) -> None:
        self.empty_steps = 0 if step.work or self._is_excused(step) else self.empty_steps + 1
        self.in_flight.append(step)
        self.work_by_step.append({work.request: work for work in step.work})
        self.losses = []
        for name in step.preempted:
            self.accounts[name].running, self.accounts[name].detours = False, set()
        for name in step.unseated:
            self.accounts[name].keeps_a_seat = False
        for account in map(self.accounts.__getitem__, step.released):
            account.running = account.worker_remembers = account.keeps_a_seat = False
        for account in map(self.accounts.__getitem__, step.held):
            self._hold(account, step.holding(account.name, account.held))
        for span in spans:
            self._advance(span)
        self._note_traffic(step.traffic)

    def _is_excused(self, step: Scheduled) -> bool:
        """Whatever is outstanding may hold the blocks or the seat that the others wait for."""
        return (
            not self.pending
            or self.pause is not None
            or any(each.work or each.traffic.is_busy for each in (*self.in_flight, step))
            or any(account.waits_for == "input" for account in self.pending.values())
        )

    def _open(self, request: Add, time: int) -> None:
        length, items = request.prompt_length, items_of(request, self.layout)
        account = Account(request, time, len(self.accounts), items, request, length, length)
        account.takes_input = request.streaming
        if request.grammar:
            account.detours.add("grammar")
            account.may_fail = request.grammar.fails
            account.waits_for = "grammar" if request.grammar.steps or request.grammar.fails else None
        self.accounts[account.name] = self.pending[account.name] = account

    def _deliver(self, output: Output) -> None:
        account = self.accounts[output.request]
        account.delivered += len(output.tokens)
        if output.ending in ("stop", "length") and (account.takes_input or account.inputs):
            account.end_turn()
            self._go_on(account)
        elif output.ending:
            # Under that policy a victim leaves as a preempted request does, and the worker keeps its record.
            account.worker_remembers &= output.ending != "returned"
            self._close(account)

    def _go_on(self, account: Account) -> None:
        if account.waits_for == "input" and account.inputs:
            account.begin_turn()
        elif account.waits_for == "input" and not account.takes_input:
            self._close(account)

    def _close(self, account: Account) -> None:
        account.ended, account.running = True, False
        self.pending.pop(account.name, None)
        if account.waits_for != "load":
            vars(account).pop("text", None)  # It is most of an account's memory.

    def _note_traffic(self, traffic: Traffic) -> None:
        for name in traffic.unanswered:
            self.accounts[name].detours.add("answer")
        for load in traffic.loads:
            if not load.synchronous:
                self.loads_begun += 1
                account = self.accounts[load.request]
                account.waits_for, account.load_number = "load", self.loads_begun
                account.detours.add("load")

    def _hear(self, traffic: Traffic) -> None:
        for account in map(self.accounts.__getitem__, traffic.compiled):
            if account.waits_for == "grammar" and not account.may_fail:
                account.waits_for = None
        for load in traffic.loaded:
            if not load.synchronous:
                account = self.accounts[load.request]
                account.waits_for = None
                account.detours.update(["failed-load"] * load.fails)

    def _hold(self, account: Account, held: BlocksByGroup) -> None:
        for index, (before, now) in enumerate(zip_longest(account.held, held, fillvalue=())):
            if has_only_grown(before, now):
                self.holders.update(now[len(before) :])
                continue
            self.losses.append((account.name, index))
            self.holders.update(now)
            for block in before:
                self.holders[block] -= 1
                if not self.holders[block]:
                    del self.holders[block]
        account.held = held

    def _advance(self, span: Span) -> None:
        account = span.account
        if span.work.admitted:
            account.running, account.worker_remembers = True, self.layout.tells_worker
            account.admissions += 1
            account.tables = [[] for _ in self.layout.groups]
            account.detours, account.keeps_a_seat = set(), False
        for table, new_blocks in zip(account.tables, span.work.new_blocks, strict=False):
            table += new_blocks
        account.computed, account.may_rewind, account.has_bad_kv = span.kept_end, span.is_void, False
        if not span.is_void:
            account.known = max(account.known, span.kept_end + (not self.layout.pooling))
            account.text.continue_to(account.known)
