"""The contract's own record of one request. The engine may have lost it, so the engine is never asked."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from kvspec.harness.fake_model import Text, text_of, tokens_of
from kvspec.harness.media import Item
from kvspec.spec.arithmetic import BlockId, Position, Tokens
from kvspec.spec.scenario import Add, Input
from kvspec.spec.trace import BlocksByGroup, Work

Detour = Literal["grammar", "answer", "load", "failed-load", "turn"]
"""Something that a queued request has had to wait for, other than its turn."""


@dataclass
class Account:
    request: Add
    arrival: int
    index: int
    items: list[Item]
    turn: Add | Input
    prompt: Tokens
    """All that comes before the output of this turn."""
    known: Tokens
    """The prompt and every token that the worker has sampled."""
    delivered: Tokens = 0
    computed: Position = 0
    running: bool = False
    ended: bool = False
    is_aborted: bool = False
    """And the engine has yet to confirm it."""
    admissions: int = 0
    tables: list[list[BlockId]] = field(default_factory=list)
    held: BlocksByGroup = ()
    worker_remembers: bool = False
    keeps_a_seat: bool = False
    """A reset has preempted it, and the worker does not know."""
    detours: set[Detour] = field(default_factory=set)
    """Since it was last admitted."""
    waits_for: Literal["grammar", "load", "input"] | None = None
    load_number: int = 0
    may_fail: bool = False
    may_rewind: bool = False
    has_bad_kv: bool = False
    """The engine has heard that a load into its blocks failed, and has not run it since."""
    takes_input: bool = False
    inputs: list[Input] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.request.request

    @property
    def is_prefilling(self) -> bool:
        return not self.running or self.computed < max(self.prompt, self.known - 1)

    @cached_property
    def text(self) -> Text:
        """The prompt, then the fake model's continuation as far as anyone has needed it."""
        return text_of(self.request.prompt)

    def end_turn(self) -> None:
        """The turn's last token is dropped, with whatever steps in flight have computed past it."""
        self.prompt = self.known = self.prompt + self.delivered - 1
        self.text.truncate(self.known)
        self.delivered, self.running, self.waits_for = 0, False, "input"
        self.detours.add("turn")

    def begin_turn(self) -> None:
        self.turn, self.waits_for = self.inputs.pop(0), None
        self.text.extend(tokens_of(self.turn.prompt))
        self.prompt = self.known = len(self.text)


@dataclass(frozen=True)
class Span:
    """The positions that one request really computes in a step."""

    account: Account
    work: Work
    start: Position
    has_rewound: bool = False
    is_void: bool = False
    """It reads from a failed load that the engine has yet to hear of, so all that it computes is garbage."""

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
