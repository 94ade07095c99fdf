"""The test for a finding that has no short one: its scenario, put to the engine through kvspec's Python API."""

from contextlib import nullcontext
from dataclasses import fields, is_dataclass
from typing import Any

from kvspec.api import RunningEngine
from kvspec.spec.config import Config
from kvspec.spec.finding import Finding
from kvspec.standalone.source import Code, keywords, name_of_test, render
from kvspec.subjects.verdict import Subject


def api_test(finding: Finding, description: str, engine: str) -> str:
    names = {"Config", "Scenario"}

    def arguments(record: Any) -> list[str]:
        """Those that differ from the defaults."""
        values = {each.name: getattr(record, each.name) for each in fields(record)}
        defaults = (
            vars(Config()) if isinstance(record, Config) else {each.name: each.default for each in fields(record)}
        )
        return keywords({name: built(value) for name, value in values.items() if value != defaults[name]})

    def built(value: Any) -> Any:
        if is_dataclass(value):
            names.add(type(value).__name__)
            return Code(f"{type(value).__name__}({', '.join(arguments(value))})")
        return tuple(map(built, value)) if isinstance(value, tuple) else value

    config, events = arguments(finding.scenario.config), built(finding.scenario.events)
    values = {"config": config, "events": events, "imports": [*sorted(names), "open_engine"]}
    return render("with_kvspec.py.in", finding, description, opening=keywords({"name": engine}), **values)


def fails_on(subject: Subject, test: str, finding: Finding) -> bool:
    """Runs the test here, on an engine that is already open."""
    names: dict[str, Any] = {}
    exec(test, names)
    names["open_engine"] = lambda name: nullcontext(RunningEngine(subject))
    try:
        names[name_of_test(finding)]()
    except AssertionError as failure:
        return finding.key in str(failure)
    return False
