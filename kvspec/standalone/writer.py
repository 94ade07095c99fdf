"""Writes the test file: the scenario and the test first, then the source of the harness."""

import json
import re
import tokenize
from collections.abc import Iterator
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from pprint import pformat
from string import Template
from textwrap import fill

from kvspec.engines.names import EngineName
from kvspec.engines.plugins import Plugin
from kvspec.engines.process import Launch
from kvspec.report.words import printable, title
from kvspec.spec.finding import Finding
from kvspec.spec.scenario import Scenario
from kvspec.standalone.sources import names_in, names_used, needed_sources

_TEMPLATE = Path(__file__).with_name("test.py.in")
_RUNNER = "kvspec.standalone.replay"
_HOOKS = "adapter_hooks.py"
_WIDTH = 116


def standalone_test(finding: Finding, engine: EngineName, launch: Launch, description: str) -> str:
    """A scheduler class is left out: it is under test, and a copy of it would never be fixed."""
    own = {}
    if engine.adapter:
        with tokenize.open(engine.adapter) as file:
            own[_HOOKS] = file.read()
    scenario = _scenario_source(finding.scenario)
    roots = [_RUNNER, launch.adapter_module, *names_in(launch.entry_points)]
    roots += (name for source in (scenario, *own.values()) for name in names_used(source))
    harness = own | needed_sources(roots)
    return Template(_TEMPLATE.read_text(encoding="utf-8")).substitute(
        docstring=_literal(_introduction(finding, engine, description)),
        name="test_" + re.sub(r"[^a-z0-9]+", "_", finding.key.lower()),
        scenario=_literal(scenario),
        setup=json.dumps(_setup(finding, engine, launch), indent=4),
        runner=_RUNNER,
        harness="".join(f"    {json.dumps(name)}: {_literal(text)},\n" for name, text in harness.items()),
    )


def _introduction(finding: Finding, engine: EngineName, description: str) -> str:
    scheduler = f" and {engine.scheduler}" if engine.scheduler else ""
    paragraphs = (
        f"A regression test for {title(finding)}, written by `kvspec export`.",
        f"On {description}: {finding.violation.message}",
        f"Run it with pytest on Linux, in a Python 3.11 or later that can import {engine.module}{scheduler}. It drives "
        "the engine's own scheduler with a fake model runner, and needs no GPU, no weights and no network. It passes "
        "if the scenario keeps the whole contract, or, with a warning, if the engine refuses the config at start-up.",
    )
    return "\n\n".join(fill(printable(each), _WIDTH, break_on_hyphens=False) for each in paragraphs)


def _setup(finding: Finding, engine: EngineName, launch: Launch) -> dict[str, object]:
    options = {"scheduler": engine.scheduler, "connector": engine.connector, "policy": "stock" * engine.stock_policy}
    options["adapter"] = _HOOKS if engine.adapter else ""
    # These name folders of this machine. The test chooses its own.
    caches = [
        name
        for name, value in launch.environment.items()
        if Path(value).is_absolute() and name not in engine.plugin.environment
    ]
    return {
        "engine": ",".join([engine.name, *(f"{key}={value}" for key, value in options.items() if value)]),
        "plugin": {key: value for key, value in asdict(engine.plugin).items() if value != getattr(Plugin(), key)},
        "property": finding.violation.property,
        "adapter": launch.adapter_module,
        "entry_points": launch.entry_points,
        "environment": {name: value for name, value in launch.environment.items() if name not in caches},
        "caches": caches,
    }


def _scenario_source(scenario: Scenario) -> str:
    """Python and not the scenario file's JSON, since reading that takes pydantic."""
    imports = sorted({f"from {each.__module__} import {each.__name__}" for each in _classes(scenario)})
    return "\n".join([*imports, "", "scenario = (", pformat(scenario, width=_WIDTH, sort_dicts=False), ")"])


def _classes(value: object) -> Iterator[type]:
    parts: list[object] = []
    if is_dataclass(value):
        yield type(value)
        parts = [getattr(value, each.name) for each in fields(value)]
    elif isinstance(value, dict):
        parts = list(value.items())
    elif isinstance(value, tuple | list | frozenset):
        parts = list(value)
    for part in parts:
        yield from _classes(part)


def _literal(text: str) -> str:
    """A string literal that keeps the text's lines. Its quotes are those that docstrings do not use."""
    escaped = text.removesuffix("\n").replace("\\", "\\\\").replace("'''", r"\'\'\'")
    return f"'''\\\n{escaped}\n'''"
