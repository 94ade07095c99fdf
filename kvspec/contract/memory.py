"""`kv-lifetime`, `kv-content` and `zeroing`: runs each step on the shadow memory."""

from collections.abc import Iterable, Iterator

from kvspec.contract.access import StateAccess, Touched, attention_columns, drafter_columns, state_access
from kvspec.contract.account import Account, Span
from kvspec.contract.books import Books
from kvspec.contract.shadow import Mark, Shadow, Tag
from kvspec.harness.fake_model import text_of
from kvspec.harness.outside import targets
from kvspec.spec.arithmetic import BlockId, Column, Position, Tokens, blocks_for
from kvspec.spec.finding import Place, Violation
from kvspec.spec.layout import GroupLayout
from kvspec.spec.trace import Loading, Scheduled


class Memory:
    def __init__(self, books: Books) -> None:
        self.books, self.layout = books, books.layout
        self.shadow = Shadow()
        self.state_columns: dict[tuple[str, int], Column] = {}
        self.writers: dict[BlockId, str] = {}
        """Who has written each block in the current step."""
        self.touched: Touched = []
        self.clean: set[BlockId] = set()
        """The blocks that were zeroed or loaded, and have held no Mamba state since."""

    def run(self, step: Scheduled, spans: list[Span]) -> Iterator[Violation]:
        """Zeroing, copies and synchronous loads come first. Then Mamba reads, everything writes, and attention reads.

        So a hit on a block that is computed in the same step is legal for attention, and not for Mamba.
        """
        self.shadow.distrust(self.books.losses)
        for source, target in step.traffic.stores:
            self.shadow.copy(source, target)
        for block in step.zeroed:
            self.shadow.wipe(block)
        for source, target in step.copies:
            self.shadow.copy(source, target)
        self.clean.update(step.zeroed, (target for _, target in step.copies))
        for load in step.traffic.loads:
            self._load(load, load.good_end if load.synchronous else load.start)
        self.writers, self.touched = {}, []
        attention: list[tuple[Span, int]] = []
        states: list[tuple[Span, int, StateAccess]] = []
        for span in spans:
            for index, group in enumerate(self.layout.groups):
                if span.work.admitted or span.has_rewound:
                    self.shadow.distrust([(span.account.name, index)])
                if group.kind == "mamba":
                    states.append((span, index, self._state_access(span, index)))
                elif group.kind == "cross":
                    yield from self._attend_across(span, index)
                elif group.kind != "unknown":
                    attention.append((span, index))
        for span, index, access in states:
            yield from self._read_state(span, index, access)
        for span, index, access in states:
            yield from self._write_states(span, index, access)
        for span, index in attention:
            yield from self._write_tokens(span, index)
        for span, index in attention:
            yield from self._read_tokens(span, index)
        for load in step.traffic.loaded:
            if not load.synchronous:
                self._load(load, load.good_end)

    def _load(self, load: Loading, good_end: Position) -> None:
        """Leaves the KV that has arrived by `good_end`, and garbage in the load's other blocks."""
        account = self.books.accounts[load.request]
        for index, column, block in targets(self.layout, load, load.start):
            group = self.layout.groups[index]
            first, end = column * group.block_size, min(load.end, (column + 1) * group.block_size)
            self.shadow.wipe(block)
            if group.kind == "mamba":
                self.clean.discard(block)
            if end <= good_end and load.sources is not None:
                self.shadow.copy(load.sources.get(block, block), block)
                self.clean.update([block] * (group.kind != "mamba"))
            elif end <= good_end:
                marks = account.text.marks[end if group.kind == "mamba" else first + 1 : end + 1]
                self.shadow.write(block, _tag(account, index), 0, [*marks])
                self.clean.update([block] * (group.kind != "mamba"))

    def _lifetime(self, span: Span, index: int, columns: Iterable[Column], clause: str) -> Iterator[Violation]:
        """A request holds every block that its step touches."""
        account, kind = span.account, self.layout.groups[index].kind
        table, held = account.tables[index], account.held[index] if account.held else ()
        # What is held is mostly the end of the table, which saves looking for a block.
        released = len(table) - len(held)
        for column in columns:
            place = column - released
            if column >= len(table) or (held[place : place + 1] != (table[column],) and table[column] not in held):
                message = f"{span} needs column {column} of its {kind} block table, but holds no block there"
                yield Violation(
                    "kv-lifetime", clause, message, kind if clause == "not-held" else "", _at(span, index, column)
                )
        self.touched.append((table, columns))

    def _write(self, span: Span, index: int, column: Column, offset: int, marks: list[Mark]) -> Iterator[Violation]:
        """No block is written by two requests in one step."""
        account = span.account
        block = account.tables[index][column]
        if self.writers.setdefault(block, account.name) != account.name:
            message = f"requests {self.writers[block]} and {account.name} both write block {block} in one step"
            yield Violation(
                "conservation", "double-write", message, self.layout.groups[index].kind, _at(span, index, column)
            )
        group = self.layout.groups[index]
        if group.kind == "mamba":
            self.clean.discard(block)
        elif group.needs_zeroing and block not in self.clean:
            message = f"{span} uses block {block}, which was not zeroed"
            yield Violation("zeroing", "not-zeroed", message, place=_at(span, index, column))
        self.shadow.write(block, _tag(account, index), offset, [None] * len(marks) if span.is_void else marks)

    def _write_tokens(self, span: Span, index: int) -> Iterator[Violation]:
        group = self.layout.groups[index]
        columns, lookahead = attention_columns(group, span), drafter_columns(self.layout, group, span)
        unchecked = range(max(columns.start, self._trusted(span, index)), columns.stop)
        yield from self._lifetime(span, index, unchecked, "not-held")
        yield from self._lifetime(span, index, lookahead, "lookahead")
        self.touched.append((span.account.tables[index], range(columns.start, unchecked.start)))
        marks: list[Mark] = [*span.account.text.marks[span.start + 1 : span.kept_end + 1]]
        marks += [None] * (span.work.count - len(marks))
        for column, first, last in _pieces(span.start, span.end, group.block_size):
            piece = marks[first - span.start : last - span.start]
            yield from self._write(span, index, column, first % group.block_size, piece)

    def _read_tokens(self, span: Span, index: int) -> Iterator[Violation]:
        """Every position that attention reads holds the KV of exactly this request's prefix."""
        group, account = self.layout.groups[index], span.account
        table, tag, marks = account.tables[index], _tag(account, index), account.text.marks
        if span.is_void:
            return
        block = group.block_size
        unchecked = max(group.first_read(span.start), self._trusted(span, index) * block)
        for column, first, last in _pieces(unchecked, span.kept_end, block):
            if not self.shadow.holds(table[column], tag, first % block, marks[first + 1 : last + 1]):
                bad = (
                    at
                    for at in range(first, last)
                    if not self.shadow.holds(table[column], tag, at % block, [marks[at + 1]])
                )
                place = _at(span, index, column, next(bad))
                yield _wrong(span, group, place, f"its KV for positions {first} to {last - 1}")
        self.shadow.trust((account.name, index), table, range(unchecked // block, span.start // block))

    def _trusted(self, span: Span, index: int) -> Column:
        return self.shadow.trusted.get((span.account.name, index), 0)

    def _attend_across(self, span: Span, index: int) -> Iterator[Violation]:
        """A request's first step fills its cross-attention blocks from the encoder, and every step reads them all."""
        group, account = self.layout.groups[index], span.account
        columns = range(blocks_for(account.items[0].length, group.block_size))
        marks = text_of(((account.items[0].content, len(columns)),)).marks[1:]
        yield from self._lifetime(span, index, columns, "not-held")
        for column, block in zip(columns, account.tables[index], strict=False):
            if span.start == 0:
                yield from self._write(span, index, column, 0, [marks[column]])
            elif not self.shadow.holds(block, _tag(account, index), 0, [marks[column]]):
                yield _wrong(span, group, _at(span, index, column), f"the KV of {account.items[0].content}")

    def _state_access(self, span: Span, index: int) -> StateAccess:
        owner = (span.account.name, index)
        access = state_access(self.layout.groups[index], span, self.state_columns.get(owner, 0))
        self.state_columns[owner] = access.result
        return access

    def _read_state(self, span: Span, index: int, access: StateAccess) -> Iterator[Violation]:
        """A Mamba step starts from the state after exactly the tokens before it."""
        if access.source is None:
            return
        yield from self._lifetime(span, index, [access.source], "not-held")
        account = span.account
        block = account.tables[index][access.source]
        if not span.is_void and not self.shadow.holds(block, _tag(account, index), 0, [account.text.marks[span.start]]):
            place = _at(span, index, access.source)
            yield _wrong(span, self.layout.groups[index], place, f"its state after {span.start} tokens")

    def _write_states(self, span: Span, index: int, access: StateAccess) -> Iterator[Violation]:
        yield from self._lifetime(span, index, access.writes, "not-held")
        for column, tokens in access.writes.items():
            mark = None if tokens is None or span.is_void else span.account.text.marks[tokens]
            yield from self._write(span, index, column, 0, [mark])


def _tag(account: Account, index: int) -> Tag:
    return index, account.request.salt, account.request.adapter


def _pieces(start: Position, end: Position, block: Tokens) -> Iterator[tuple[Column, Position, Position]]:
    """Cuts a range of positions at the block edges."""
    while start < end:
        column = start // block
        stop = min(end, (column + 1) * block)
        yield column, start, stop
        start = stop


def _at(span: Span, index: int, column: Column, position: Position | None = None) -> Place:
    table = span.account.tables[index]
    return Place(span.account.name, index, column, table[column] if column < len(table) else None, position)


def _wrong(span: Span, group: GroupLayout, place: Place, expected: str) -> Violation:
    message = f"{span} reads block {place.block} of a {group.kind} group, which does not hold {expected}"
    return Violation("kv-content", "wrong-state" if group.kind == "mamba" else "wrong-kv", message, group.kind, place)
