"""Where requests are, and how they arrive, are preempted, and leave."""

from collections import deque

from kvspec.harness.fake_model import text_of
from kvspec.harness.outside import Outside
from kvspec.reference.allocator import Allocator
from kvspec.reference.encoder import EncoderCache
from kvspec.reference.queue import Queue
from kvspec.reference.request import Chunk, Request
from kvspec.reference.rules import Rules
from kvspec.spec.arithmetic import BlockId
from kvspec.spec.config import Config
from kvspec.spec.layout import Layout
from kvspec.spec.scenario import Input, PauseMode
from kvspec.spec.trace import WasReset


class Scheduler:
    def __init__(self, config: Config, layout: Layout, rules: Rules) -> None:
        self.config, self.layout, self.rules = config, layout, rules
        self.allocator, self.encoder = Allocator(layout, rules), EncoderCache(layout, rules)
        self.pool, self.cache = self.allocator.pool, self.allocator.cache
        self.outside = Outside(layout)
        self.queue = Queue(rules, config.priority)
        self.running: list[Request] = []
        self.lingering: dict[str, tuple[Request, bool]] = {}
        """The requests that have ended but keep their blocks for a transfer, and whether they were aborted."""
        self.ended: list[str] = []
        """The endings that the worker has yet to hear of."""
        self.bad_grammars: list[Request] = []
        self.in_flight: deque[tuple[list[Chunk], list[BlockId]]] = deque()
        """Each step's chunks, and the blocks that are freed when it settles."""
        self.pause: PauseMode | None = None

    def has_work(self) -> bool:
        aside = set(self.queue.aside)
        queued = (
            each.waits_for != "input" and not self.rules.is_held(self.pause, each in aside) for each in self.queue
        )
        is_polling = self.lingering and self.rules.polls_transfers()
        return bool(self.ended or is_polling or (self.running and self.pause != "keep") or any(queued))

    def can_free(self, request: Request) -> bool:
        is_in_use = request.in_flight or request.outdated or request.discarded
        return not (is_in_use and self.rules.defers_frees(self.layout))

    def free(self, request: Request, aborted: bool = False) -> None:
        """Steps run in the order issued, so only a load can make it wrong to free blocks under a step in flight."""
        if self.can_free(request):
            self.allocator.release_all(request, aborted)
        else:
            deferred = next(blocks for chunks, blocks in reversed(self.in_flight) if chunks)
            deferred += reversed(self.allocator.detach(request))

    def preempt(self, request: Request, keeps_tokens: bool) -> None:
        """The victim loses its blocks. It keeps its output, and computes it again."""
        self.withdraw(request)
        self.free(request)
        self.encoder.release(request)
        if not keeps_tokens:
            request.discard_steps()
        request.outdated += request.in_flight
        request.settled, request.in_flight, request.drafts, request.load = 0, [], [], None
        request.waits_for = "input" if request.waits_for == "input" else None
        request.preemptions += 1
        self.queue.prepend(request)

    def remove(self, request: Request, aborted: bool) -> None:
        self.withdraw(request)
        request.has_ended = True
        if self.layout.connector != "none":
            self.allocator.release_behind(request)
        request.discard_steps()
        self.encoder.release(request)
        self.ended.append(request.name)
        if request.is_loading or self.outside.send(request.name, tuple(map(tuple, request.tables))):
            self.lingering[request.name] = (request, aborted)
        else:
            self.free(request, aborted)

    def withdraw(self, request: Request) -> None:
        (self.running if request.is_running else self.queue).remove(request)
        request.is_running = False

    def give_input(self, request: Request, following: tuple[Input, int] | None) -> None:
        """None ends the input."""
        if request.waits_for != "input":
            request.inputs.append(following)
        elif following:
            self.begin_turn(request, *following)
        else:
            self.remove(request, aborted=True)

    def begin_turn(self, request: Request, following: Input, time: int) -> None:
        """The new input takes the place of the last token."""
        request.text.truncate(request.known - 1)
        request.text.extend(text_of(following.prompt).tokens)
        request.turn = self.rules.next_turn(request.turn, following, request.known)
        request.rank, request.waits_for = request.rank._replace(arrival=time), None

    def reset(self, preempt: bool) -> WasReset:
        victims = self.running[::-1] if preempt else []
        self.rules.on_reset(self.layout, victims)
        for request in victims:
            self.preempt(request, keeps_tokens=False)
        return WasReset(self.cache.empty(), sorted(request.name for request in victims))
