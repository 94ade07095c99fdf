"""The report for programs."""

import json
from typing import Any

from kvspec.files.baseline import Entry
from kvspec.report.saved import Saved
from kvspec.search.summary import Summary
from kvspec.spec.difference import AGREEMENT
from kvspec.spec.finding import Finding, key_of
from kvspec.spec.kinds import AnyFinding

FORMAT = 1


def json_report(summary: Summary, findings: list[Saved]) -> str:
    return json.dumps(report_fields(summary, findings), indent=2) + "\n"


def report_fields(summary: Summary, findings: list[Saved]) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "engine": summary.engine,
        **({"other_engine": summary.comparison[0]} if summary.compares else {}),
        "description": summary.description,
        "seed": summary.seed,
        "verdict": summary.verdict,
        "reason": summary.reason,
        "findings": [
            {
                **_identity(saved.finding),
                "property": saved.finding.violation.property,
                "message": saved.finding.violation.message,
                "scenario": str(saved.path),
                "replay": saved.command,
                **({"page": str(saved.page)} if saved.page else {}),
                **({"holds_with": dict(remedies)} if (remedies := getattr(saved.finding, "remedies", ())) else {}),
                **({"witness": str(saved.witness)} if saved.witness else {}),
                **_difference(saved.finding),
            }
            for saved in findings
        ],
        "known": [_identity(finding) | {"why": why} for finding, why in summary.known],
        "stale": [_identity(entry) | {"reason": entry.reason} for entry in summary.stale],
        "stats": {
            "scenarios": summary.scenarios,
            "steps": summary.steps,
            "seconds": round(summary.seconds, 3),
            **summary.counts,
            "verdicts": dict(sorted(summary.verdicts.items())),
            "situations": dict(sorted(summary.situations.items())),
            "tallies": dict(sorted(summary.tallies.items())),
        },
        "theorems": [
            {
                "name": each.name,
                "sentence": each.sentence,
                "premises": each.premises,
                "verdict": each.verdict,
                "note": each.note,
                "witness": each.proof.witness,
                "counterexample": each.proof.counterexample,
                "seconds": round(each.proof.seconds, 3),
            }
            for each in summary.statements
        ],
        "never_reached": summary.never_reached,
        "not_checked": summary.not_checked,
        "remarks": summary.remarks,
        **summary.details,
    }


def _identity(finding: AnyFinding | Entry) -> dict[str, object]:
    return {"key": finding.key, "features": sorted(finding.features), "situations": sorted(finding.situations)}


def _difference(finding: AnyFinding) -> dict[str, object]:
    if not isinstance(finding, Finding):
        return {"kind": finding.violation.clause} if finding.violation.property == AGREEMENT else {}
    sides = [{"engine": side.engine, "breaks": side.violation and key_of(side.violation)} for side in finding.sides]
    return {"kind": finding.violation.clause, "sides": sides} if sides else {}
