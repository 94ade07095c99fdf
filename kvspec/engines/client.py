"""A real engine's scheduler as a Backend."""

from typing import Any

from kvspec.engines.inquiries import Derive, Parse
from kvspec.engines.messages import Died, Restart, Setup
from kvspec.engines.names import EngineName
from kvspec.engines.process import Launch, WorkerProcess, crash_of_process
from kvspec.spec.errors import KvspecError
from kvspec.spec.features import Features
from kvspec.spec.layout import Layout
from kvspec.spec.scenario import Scenario
from kvspec.spec.trace import Outcome, Run

SCENARIOS_PER_PROCESS = 500
"""Engines expect to start once, and keep some memory from each start."""


class Worker(WorkerProcess):
    def __init__(self, launch: Launch, engine: EngineName, features: Features) -> None:
        super().__init__(launch, "kvspec.engines.worker", Setup(launch.adapter_module, engine, features))
        self.scenarios = 0

    def run(self, scenario: Scenario) -> Outcome:
        if self.scenarios >= SCENARIOS_PER_PROCESS:
            self.restart()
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
        crash = crash_of_process(reply.status)
        if not isinstance(layout, Layout):
            raise KvspecError(f"at start-up {crash.detail}: {self._last_words()}")
        return Run(layout, [crash])

    def ask(self, question: Parse | Derive) -> Any:
        self._send(question)
        if isinstance(reply := self._receive(), Died):
            raise KvspecError(f"{crash_of_process(reply.status).detail}: {self._last_words()}")
        return reply

    def restart(self) -> None:
        super().restart()
        self.scenarios = 0
