"""Plays a scenario on a started engine. Every search and every replay comes through here."""

from collections.abc import Callable
from pathlib import Path
from traceback import extract_tb

from kvspec.spec.config import Config
from kvspec.spec.drain import Drain
from kvspec.spec.engine import Engine, Instance
from kvspec.spec.errors import Refused, Unsupported
from kvspec.spec.scenario import Abort, Add, Event, Scenario
from kvspec.spec.trace import (
    Aborted,
    Arrived,
    Crashed,
    Drained,
    Idle,
    Ignored,
    NotStarted,
    Outcome,
    Record,
    Run,
    Settled,
    Trace,
)

Disown = Callable[[BaseException], None]


def _never(error: BaseException) -> None:
    pass


def run_scenario(engine: Engine, scenario: Scenario) -> Outcome:
    trace: Trace = []
    instance = start(engine, scenario.config, trace)
    if isinstance(instance, NotStarted):
        return instance
    Player(instance, trace).play(scenario)
    return Run(instance.layout, trace)


def start(engine: Engine, config: Config, trace: Trace) -> Instance | NotStarted:
    try:
        return engine.start(config, trace)
    except Refused as refusal:
        return NotStarted("refused", str(refusal))
    except Unsupported as lack:
        return NotStarted("unsupported", str(lack))


def crash_of(error: BaseException) -> Crashed:
    frame = extract_tb(error.__traceback__)[-1]
    kind = type(error).__name__
    said = " ".join(str(error).split())[:300] or frame.line
    detail = f"{kind} in {frame.name} ({Path(frame.filename).name}:{frame.lineno}): {said}"
    return Crashed("exit" if isinstance(error, SystemExit) else "raise", f"{kind}@{frame.name}", detail)


class Player:
    """The clients, the front end and the engine's outer loop."""

    def __init__(self, instance: Instance, trace: Trace) -> None:
        self.instance, self.trace = instance, trace
        self.clock = 0
        self.seen: set[str] = set()
        self.open: set[str] = set()

    def play(self, scenario: Scenario, disown: Disown = _never) -> None:
        def everything() -> None:
            for event in scenario.events:
                self.apply(event)
            self.drain(Drain(scenario.tokens))

        self.attempt(everything, disown)

    def attempt(self, action: Callable[[], None], disown: Disown = _never) -> None:
        """What the engine raises ends the trace as a crash, unless `disown` raises in turn."""
        try:
            action()
        except (Exception, SystemExit) as error:
            disown(error)
            self.trace.append(crash_of(error))

    def drain(self, drain: Drain) -> None:
        while drain.end is None and (records := self.turn()) is not None:
            drain.observe_turn(records)
        self.trace.append(Drained(drain.end or "idle", self.instance.audit()))

    def apply(self, event: Event) -> None:
        if isinstance(event, Add):
            self._add(event)
        elif isinstance(event, Abort):
            self._abort(event.request)
        else:
            for _ in range(event.times):
                if self.turn() is None:
                    break

    def turn(self) -> list[Record] | None:
        """What one turn of the loop did, or None if the engine says that it has no work."""
        if not self.instance.has_work():
            self.trace.append(Idle())
            return None
        before = len(self.trace)
        self.instance.step()
        records = self.trace[before:]
        for record in records:
            if isinstance(record, Settled):
                self.open -= {output.request for output in record.outputs if output.ending}
        return records

    def _add(self, request: Add) -> None:
        # A front end turns away a reused id, and a prompt that leaves no room for a sampled token.
        if request.request in self.seen or request.prompt_length >= self.instance.layout.max_model_len:
            self.trace.append(Ignored())
            return
        self.seen.add(request.request)
        self.open.add(request.request)
        self.clock += not request.tied
        self.trace.append(Arrived(request, self.clock))
        self.instance.add(request, self.clock)

    def _abort(self, request: str) -> None:
        if request not in self.open:
            self.trace.append(Ignored())
            return
        self.open.remove(request)
        self.trace.append(Aborted(request))
        self.instance.abort(request)
