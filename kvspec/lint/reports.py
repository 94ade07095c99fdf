"""The verdicts on launches, as JSON and as JUnit XML."""

import json
from dataclasses import asdict
from typing import Any
from xml.etree.ElementTree import Element, SubElement

from kvspec.lint.assessment import Fault
from kvspec.lint.text import Linted, headline, lint_text
from kvspec.report.junit import as_text, count_cases
from kvspec.report.words import printable

WORST_FIRST = ("violated", "refused", "inconclusive", "holds")
_TAGS = {"violated": "failure", "refused": "failure", "inconclusive": "error"}


def worst(launches: list[Linted]) -> Linted:
    return min(launches, key=lambda each: WORST_FIRST.index(each.assessment.summary.verdict))


def lint_json(launches: list[Linted]) -> str:
    """The top level is the worst launch's, with the findings and the effort of all."""
    reports = list(map(_fields, launches))
    totals = {name: sum(each["stats"][name] for each in reports) for name in ("scenarios", "steps", "seconds")}
    top = _fields(worst(launches))
    top |= {"findings": [finding for each in reports for finding in each["findings"]], "stats": top["stats"] | totals}
    return json.dumps(top | {"launches": reports}, indent=2) + "\n"


def _fields(linted: Linted) -> dict[str, Any]:
    assessment, capacity = linted.assessment, linted.assessment.capacity
    return assessment.summary.fields(linted.saved) | {
        "launch": assessment.launch,
        "settings": assessment.settings,
        "config": assessment.config and asdict(assessment.config) | {"pool_blocks": capacity and capacity.pool},
        "capacity": capacity and asdict(capacity) | {"requests": capacity.requests},
        "faults": [_fault(fault, linted) for fault in assessment.faults],
        "missing": assessment.missing,
        "assumed": assessment.assumed,
        "log": assessment.log,
    }


def _fault(fault: Fault, linted: Linted) -> dict[str, object]:
    script = next((linted.scripts.get(each.path) for each in linted.saved if each.finding is fault.finding), None)
    return {
        "effect": fault.effect,
        "key": fault.finding and fault.finding.key,
        "message": fault.message,
        "why": fault.why,
        "releases": fault.releases,
        "fixes": list(map(asdict, fault.fixes)),
        "client": script and str(script),
    }


def lint_junit(launches: list[Linted]) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="kvspec lint")
    for linted in launches:
        assessment, summary = linted.assessment, linted.assessment.summary
        names = {"classname": printable(summary.engine), "name": printable(assessment.launch)}
        case = SubElement(suite, "testcase", names, time=f"{summary.seconds:.3f}")
        tag = _TAGS.get(summary.verdict)
        body = SubElement(case, tag, message=headline(assessment)) if tag else SubElement(case, "system-out")
        body.text = lint_text(linted)
    count_cases(suite)
    return as_text(root)
