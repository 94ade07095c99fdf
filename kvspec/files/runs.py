"""A finding with its traces as JSON, so that it can be reported without its engine."""

import json
from dataclasses import replace
from typing import Any, get_args

from pydantic import BaseModel, TypeAdapter, field_validator

from kvspec.files.scenarios import ScenarioFile, scenario_text
from kvspec.spec.finding import Finding, Line, Side, Violation
from kvspec.spec.layout import Layout
from kvspec.spec.trace import NotStarted, Outcome, Record, Run

_RECORDS: dict[str, TypeAdapter[Any]] = {kind.__name__: TypeAdapter(kind) for kind in get_args(Record)}


class _Run(BaseModel):
    layout: Layout
    trace: list[tuple[str, dict[str, Any]]]
    """Each record with the name of its kind, since some kinds have the same fields."""

    @field_validator("trace")
    @classmethod
    def _can_be_read(cls, trace: list[tuple[str, dict[str, Any]]]) -> list[tuple[str, dict[str, Any]]]:
        if unknown := {kind for kind, _ in trace}.difference(_RECORDS):
            raise ValueError(f"unknown record {min(unknown)!r}")
        return trace

    def run(self) -> Run:
        return Run(self.layout, [_RECORDS[kind].validate_python(fields) for kind, fields in self.trace])


class _Side(BaseModel):
    engine: str
    outcome: _Run | NotStarted
    violation: Violation | None

    def side(self) -> Side:
        outcome: Outcome = self.outcome.run() if isinstance(self.outcome, _Run) else self.outcome
        return Side(self.engine, outcome, self.violation)


class StoredFinding(BaseModel):
    violation: Violation
    scenario: dict[str, Any]
    run: _Run
    situations: list[str]
    sides: list[_Side]
    remedies: tuple[tuple[str, bool | int], ...]
    fault: str = ""
    lines: tuple[Line, ...] = ()
    grows: bool = False

    def finding(self) -> Finding:
        scenario = ScenarioFile.model_validate_json(json.dumps(self.scenario)).scenario()
        sides = tuple(side.side() for side in self.sides)
        run, situations = self.run.run(), frozenset(self.situations)
        finding = Finding(self.violation, scenario, run, situations, sides, self.remedies, self.grows)
        return replace(finding, fault=self.fault, lines=self.lines)


def stored(finding: Finding) -> StoredFinding:
    sides = [
        _Side(
            engine=side.engine,
            outcome=_stored_run(side.outcome) if isinstance(side.outcome, Run) else side.outcome,
            violation=side.violation,
        )
        for side in finding.sides
    ]
    return StoredFinding(
        violation=finding.violation,
        scenario=json.loads(scenario_text(finding.scenario)),
        run=_stored_run(finding.run),
        situations=sorted(finding.situations),
        sides=sides,
        remedies=finding.remedies,
        fault=finding.fault,
        lines=finding.lines,
        grows=finding.grows,
    )


def _stored_run(run: Run) -> _Run:
    kinds = ((type(record).__name__, record) for record in run.trace)
    trace = [(kind, _RECORDS[kind].dump_python(record, mode="json", exclude_defaults=True)) for kind, record in kinds]
    return _Run(layout=run.layout, trace=trace)
