"""A real engine's scheduler as a Backend."""

from typing import Any, Self

from kvspec.engines.inquiries import Derive, Parse
from kvspec.engines.names import EngineName
from kvspec.engines.process import Launch, WorkerProcess
from kvspec.engines.vllm.real.observed import Observed
from kvspec.engines.worker.messages import Died, Reached, Ready, Restart, Setup, Traced, Way
from kvspec.spec.config import Config
from kvspec.spec.errors import KvspecError
from kvspec.spec.features import Features
from kvspec.spec.layout import Layout
from kvspec.spec.scenario import Scenario
from kvspec.spec.trace import Outcome, Run

SCENARIOS_PER_PROCESS = 500
"""Engines expect to start once, and keep some memory from each start."""


class Worker(WorkerProcess[Ready]):
    def __init__(self, launch: Launch, engine: EngineName, features: Features) -> None:
        super().__init__(launch, "kvspec.engines.worker.main", Setup(launch.adapter_module, engine, features))
        self.scenarios = 0
        self.lines: Reached | None = None
        """Not None once they are being noted."""

    def run(self, scenario: Scenario) -> Outcome:
        if self.scenarios >= SCENARIOS_PER_PROCESS:
            self.restart()
        if self.lines and not self.scenarios:
            self.ask(Reached())
        self.scenarios += 1
        self._send(scenario)
        layout = reply = self._receive()
        if isinstance(reply, Restart):
            self.restart()
            return self.run(scenario)
        if isinstance(layout, Layout):
            reply = self._receive()
        if not isinstance(reply, Died):
            outcome: Outcome = reply
            return outcome
        self.scenarios = 0
        crash = self.crash(reply)
        if not isinstance(layout, Layout):
            raise KvspecError(f"at start-up {crash.detail}: {self._last_words()}")
        return Run(layout, [crash])

    def traced(self, scenario: Scenario) -> Way | None:
        """None if the engine takes the process down."""
        self.scenarios += 1
        self._send(Traced(scenario))
        if isinstance(reply := self._receive(), Restart):
            self.restart()
            return self.traced(scenario)
        self.scenarios *= isinstance(reply, Way)
        return reply if isinstance(reply, Way) else None

    def ask(self, question: Config | Parse | Derive | Reached | Observed) -> Any:
        self._send(question)
        if isinstance(reply := self._receive(), Died):
            raise KvspecError(f"{self.crash(reply).detail}: {self._last_words()}")
        return reply

    def reached(self) -> Reached:
        """The lines that have run since the first call."""
        if self.lines is None:
            self.offer_package("coverage")
        news: Reached = self.ask(Reached())
        for module, lines in self.lines.lines.items() if self.lines else ():
            news.lines[module] |= lines
        self.lines = news
        return news

    def clone(self) -> Self:
        self.restart()
        return super().clone()

    def restart(self) -> None:
        if self.lines and self.scenarios:
            self.reached()
        super().restart()
        self.scenarios = 0
