"""The report for programs."""

import json
from dataclasses import asdict
from typing import Any

from kvspec.report.faults import fixed_fields, row_fields
from kvspec.report.saved import UNSAVED, Saved, by_row
from kvspec.search.results import Report
from kvspec.spec.difference import AGREEMENT
from kvspec.spec.finding import AnyFinding, Finding, key_of

FORMAT = 1


def json_report(report: Report, findings: list[Saved]) -> str:
    return json.dumps(report_fields(report, findings), indent=2) + "\n"


def report_fields(report: Report, findings: list[Saved]) -> dict[str, Any]:
    about, stats = report.about, report.stats
    return {
        "format": FORMAT,
        "engine": about.engine,
        **({"other_engine": about.comparison[0]} if about.comparison else {}),
        "description": about.description,
        "seed": None,
        "verdict": report.verdict,
        "reason": report.reason,
        "faults": [
            row_fields(row) | {"grade": saved[0].grade, "findings": list(map(_finding, saved))}
            for row, saved in by_row(report, findings)
        ],
        "findings": list(map(_finding, findings)),
        "fixed": list(map(fixed_fields, report.fixed)),
        "changes": dict(stats.changes),
        "known": [_identity(finding) | {"why": finding.excuse} for finding in report.known],
        "stale": [],
        "waivers": dict(about.waivers),
        "stats": {
            "scenarios": stats.scenarios,
            "steps": stats.steps,
            "seconds": round(stats.seconds, 3),
            **report.counts(),
            "verdicts": dict(sorted(stats.verdicts.items())),
            "situations": dict(sorted(stats.situations.items())),
            "tallies": dict(sorted(stats.tallies.items())),
        },
        "theorems": [],
        "never_reached": [],
        "not_checked": report.not_checked,
        "remarks": report.remarks,
        **({"patches": report.patches} if report.patches else {}),
        **report.fields(),
    }


def _finding(saved: Saved) -> dict[str, Any]:
    return {
        **_identity(saved.finding),
        "property": saved.finding.violation.property,
        "message": saved.finding.violation.message,
        "scenario": None if saved.path is UNSAVED else str(saved.path),
        "replay": saved.command,
        "grade": saved.grade,
        **({"real_runner": asdict(tried)} if (tried := saved.finding.confirmation) else {}),
        **({"page": str(saved.page)} if saved.page else {}),
        **({"holds_with": dict(remedies)} if (remedies := getattr(saved.finding, "remedies", ())) else {}),
        **({"witness": str(saved.witness)} if saved.witness else {}),
        **_difference(saved.finding),
    }


def _identity(finding: AnyFinding) -> dict[str, object]:
    needs = {"features": sorted(finding.features), "situations": sorted(finding.needs - finding.features)}
    return {"key": finding.key, "fault": finding.fault or None, **needs}


def _difference(finding: AnyFinding) -> dict[str, object]:
    if not isinstance(finding, Finding):
        return {"kind": finding.violation.clause} if finding.violation.property == AGREEMENT else {}
    sides = [{"engine": side.engine, "breaks": side.violation and key_of(side.violation)} for side in finding.sides]
    return {"kind": finding.violation.clause, "sides": sides} if sides else {}
