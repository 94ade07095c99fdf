"""The worker process. It imports an engine once, then runs scenarios in forked copies of itself."""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

from kvspec.engines.controls import why_lacking
from kvspec.engines.plugins import Plugin
from kvspec.engines.worker import stubs
from kvspec.engines.worker.forks import result_or_error, serve_in_forks, warming_up
from kvspec.engines.worker.jumps import Watched
from kvspec.engines.worker.messages import Reached, Ready, Restart, Setup, Spent, Traced
from kvspec.engines.worker.seam import Seam
from kvspec.engines.worker.tracing import Tracer
from kvspec.engines.worker.watchdog import SPIN_SECONDS, Spinning, watching
from kvspec.harness.player import Player, run_scenario, start
from kvspec.spec.config import Config
from kvspec.spec.errors import KvspecError
from kvspec.spec.layout import Layout
from kvspec.spec.scenario import Scenario
from kvspec.spec.sizes import fitted
from kvspec.spec.trace import Crashed, NotStarted, Outcome, Run, Trace


def load(setup: Setup) -> tuple[Seam, Ready]:
    plugin = setup.engine.plugin
    stubs.stub(*plugin.stubs)
    try:
        adapter: Seam = import_module(setup.adapter_module).Adapter(setup.engine)
    except KvspecError:
        raise
    except Exception as error:
        name = setup.engine.name
        lacks_packages = isinstance(error, ImportError) and not setup.engine.version
        hint = f"; `{name}@VERSION` brings a release and all that it needs" if lacks_packages else ""
        raise KvspecError(f"cannot load {name} in {sys.executable}: {type(error).__name__}: {error}{hint}") from error
    sizes = {**adapter.sizes, **plugin.sizes}

    def play(scenario: Scenario) -> Outcome:
        job = partial(run_scenario, adapter, scenario)
        return warming_up(job) if adapter.is_single_use else job()

    # A fault of the harness looks like a refusal, so a config that every engine serves must start.
    if isinstance(plain := play(Scenario(fitted(Config(), sizes), ())), NotStarted):
        raise KvspecError(f"{adapter.description} does not start on a plain config: {plain.reason}")

    def run_control(control: Scenario) -> Outcome:
        control = replace(control, config=fitted(control.config, sizes))
        return _objection(plugin, control) or play(control)

    lacking = {}
    for feature in sorted(setup.features):
        if plugin.lacks(feature):
            lacking[feature] = "the plugin does not list it under `supports`"
        elif (reason := why_lacking(feature, run_control)) is not None:
            lacking[feature] = reason
    folders = Watched(adapter.covered_modules).folders()
    return adapter, Ready(adapter.description, adapter.version, lacking, sizes, folders)


def _objection(plugin: Plugin, scenario: Scenario) -> NotStarted | None:
    return NotStarted("unsupported", reason) if (reason := plugin.objection(scenario)) else None


def run(adapter: Seam, scenario: Scenario, on_start: Callable[[Layout], None]) -> Outcome:
    trace: Trace = []
    instance = None
    try:
        with watching(trace, adapter.patience):
            instance = start(adapter, scenario.config, trace)
            if isinstance(instance, NotStarted):
                return instance
            on_start(instance.layout)
            with stubs.forbidden():
                return Player(instance, trace).play(scenario, adapter.disown)
    except Spinning as where:
        detail = f"one call into the engine took over {adapter.patience * SPIN_SECONDS} CPU seconds, in {where}"
        if instance is None or isinstance(instance, NotStarted):
            raise KvspecError(f"{adapter.description} hangs at start-up: {detail}") from None
        trace.append(Crashed("spin", "", detail))
    return Run(instance.layout, trace)


def main(parent: Connection) -> None:
    setup: Setup = parent.recv()
    if isinstance(loaded := result_or_error(load, setup), KvspecError):
        parent.send(loaded)
        return
    adapter, ready = loaded
    parent.send(ready)

    tracer = cache(lambda: Tracer(adapter.covered_modules))

    def answer(message: Any, asker: Connection) -> object:
        if isinstance(message, Reached):
            return tracer().reached()
        if not isinstance(message, Scenario | Traced):
            return adapter.answer(message)

        def play(scenario: Scenario, on_start: Callable[[Layout], None]) -> Outcome:
            return _objection(setup.engine.plugin, scenario) or run(adapter, scenario, on_start)

        try:
            if isinstance(message, Traced):
                return Watched(adapter.covered_modules).way_of(partial(play, message.scenario, lambda layout: None))
            # The Layout goes first, in case the engine takes the process down.
            return play(message, asker.send)
        except Spent:
            return Restart()

    serve_in_forks(parent, answer)


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
    os._exit(0)  # An engine's exit handlers take seconds, and have nothing to save.
