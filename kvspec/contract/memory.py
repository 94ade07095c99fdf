"""`kv-lifetime` and `kv-content`: runs each step on the shadow memory."""

from collections.abc import Iterable, Iterator

from kvspec.contract.access import StateAccess, attention_columns, drafter_columns, state_access
from kvspec.contract.books import Span
from kvspec.contract.shadow import Mark, Shadow
from kvspec.spec.arithmetic import BlockId, Column, Position, Tokens
from kvspec.spec.finding import Violation
from kvspec.spec.layout import GroupLayout, Layout
from kvspec.spec.trace import Scheduled


class Memory:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.shadow = Shadow()
        self.state_columns: dict[tuple[str, int], Column] = {}
        self.writers: dict[BlockId, str] = {}
        """Who has written each block in the current step."""

    def run(self, step: Scheduled, spans: list[Span]) -> Iterator[Violation]:
        """Zeroing and copies come first. Then Mamba reads, everything writes, and attention reads.

        So a hit on a block that is computed in the same step is legal for attention, and not for Mamba.
        """
        for block in step.zeroed:
            self.shadow.wipe(block)
        for source, target in step.copies:
            self.shadow.copy(source, target)
        self.writers = {}
        attention: list[tuple[Span, int]] = []
        states: list[tuple[Span, int, StateAccess]] = []
        for span in spans:
            for index, group in enumerate(self.layout.groups):
                if group.kind == "mamba":
                    states.append((span, index, self._state_access(span, index)))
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

    def _lifetime(self, span: Span, index: int, columns: Iterable[Column], clause: str) -> Iterator[Violation]:
        """A request holds every block that its step touches."""
        account, kind = span.account, self.layout.groups[index].kind
        table, held = account.tables[index], set(account.held[index] if account.held else ())
        for column in columns:
            if column >= len(table) or table[column] not in held:
                message = f"{span} needs column {column} of its {kind} block table, but holds no block there"
                yield Violation("kv-lifetime", clause, message, kind if clause == "not-held" else "")

    def _write(self, span: Span, index: int, column: Column, offset: int, marks: list[Mark]) -> Iterator[Violation]:
        """No block is written by two requests in one step."""
        account = span.account
        block = account.tables[index][column]
        if self.writers.setdefault(block, account.name) != account.name:
            message = f"requests {self.writers[block]} and {account.name} both write block {block} in one step"
            yield Violation("conservation", "double-write", message, self.layout.groups[index].kind)
        self.shadow.write(block, (index, account.request.salt), offset, marks)

    def _write_tokens(self, span: Span, index: int) -> Iterator[Violation]:
        group = self.layout.groups[index]
        yield from self._lifetime(span, index, attention_columns(group, span), "not-held")
        yield from self._lifetime(span, index, drafter_columns(self.layout, group, span), "lookahead")
        marks: list[Mark] = [*span.account.text.marks[span.start + 1 : span.kept_end + 1]]
        marks += [None] * (span.end - span.kept_end)
        for column, first, last in _pieces(span.start, span.end, group.block_size):
            piece = marks[first - span.start : last - span.start]
            yield from self._write(span, index, column, first % group.block_size, piece)

    def _read_tokens(self, span: Span, index: int) -> Iterator[Violation]:
        """Every position that attention reads holds the KV of exactly this request's prefix."""
        group, account = self.layout.groups[index], span.account
        table, tag, marks = account.tables[index], (index, account.request.salt), account.text.marks
        for column, first, last in _pieces(group.first_read(span.start), span.kept_end, group.block_size):
            if not self.shadow.holds(table[column], tag, first % group.block_size, marks[first + 1 : last + 1]):
                yield _wrong(span, group, table[column], f"its KV for positions {first} to {last - 1}")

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
        if not self.shadow.holds(block, (index, account.request.salt), 0, [account.text.marks[span.start]]):
            yield _wrong(span, self.layout.groups[index], block, f"its state after {span.start} tokens")

    def _write_states(self, span: Span, index: int, access: StateAccess) -> Iterator[Violation]:
        yield from self._lifetime(span, index, access.writes, "not-held")
        for column, tokens in access.writes.items():
            mark = None if tokens is None else span.account.text.marks[tokens]
            yield from self._write(span, index, column, 0, [mark])


def _pieces(start: Position, end: Position, block: Tokens) -> Iterator[tuple[Column, Position, Position]]:
    """Cuts a range of positions at the block edges."""
    while start < end:
        column = start // block
        stop = min(end, (column + 1) * block)
        yield column, start, stop
        start = stop


def _wrong(span: Span, group: GroupLayout, block: BlockId, expected: str) -> Violation:
    message = f"{span} reads block {block} of a {group.kind} group, which does not hold {expected}"
    return Violation("kv-content", "wrong-state" if group.kind == "mamba" else "wrong-kv", message, group.kind)
