"""The report for CI systems: a test case for each property or theorem, and one for each finding."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from kvspec.buckets.contract import BUCKET_PROPERTIES
from kvspec.contract.judge import PROPERTIES
from kvspec.report.saved import Saved
from kvspec.report.statements import statement_text
from kvspec.report.text import finding_text, notes, verdict_line
from kvspec.report.words import printable, title
from kvspec.search.summary import Summary
from kvspec.spec.difference import AGREEMENT
from kvspec.subjects.verdict import unjudged

_STATEMENT_TAGS = {"refuted": "failure", "unconfirmed": "error", "unknown": "error", "vacuous": "skipped"}


def junit_report(summary: Summary, findings: list[Saved]) -> str:
    engine = printable(summary.title)
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=f"kvspec {engine}", time=f"{summary.seconds:.3f}")

    def case(name: str) -> Element:
        return SubElement(suite, "testcase", classname=engine, name=printable(name))

    for statement in summary.statements:
        theorem = case(statement.name)
        if tag := _STATEMENT_TAGS.get(statement.verdict):
            SubElement(theorem, tag, message=statement.verdict).text = statement_text(statement)
    properties = BUCKET_PROPERTIES if summary.about_buckets else PROPERTIES
    for name in (AGREEMENT,) if summary.compares else properties:
        failures = [saved for saved in findings if saved.finding.violation.property == name]
        for saved in failures:
            message = printable(saved.finding.violation.message)
            SubElement(case(title(saved.finding)), "failure", message=message).text = finding_text(saved)
        known = [(finding, why) for finding, why in summary.known if finding.violation.property == name]
        for finding, why in known:
            SubElement(case(title(finding)), "skipped", message=printable(why))
        if failures or known or summary.statements:
            continue
        if summary.reason or unjudged(name) in summary.not_checked:
            SubElement(case(name), "skipped", message=printable(summary.reason or unjudged(name)))
        else:
            case(name)
    if summary.verdict in ("inconclusive", "unsupported"):
        SubElement(case("verdict"), "error", message=verdict_line(summary))
    count_cases(suite)
    SubElement(suite, "system-out").text = "\n".join([*notes(summary), verdict_line(summary)])
    return as_text(root)


def count_cases(suite: Element) -> None:
    for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(list(suite.iter(tag)))))


def as_text(root: Element) -> str:
    indent(root)
    return tostring(root, encoding="unicode") + "\n"
