"""A finding as a bug report, and a run in a few lines. Plain text, for the terminal, JUnit and pytest."""

from collections.abc import Iterator
from pathlib import Path

from kvspec.buckets.flags import settings_lines
from kvspec.buckets.search.probes import lookups_of
from kvspec.buckets.spec.finding import BucketFinding
from kvspec.report.saved import Saved
from kvspec.report.steps import side_by_side, step_table
from kvspec.report.words import counted, events_text, knobs, printable, remedies, title
from kvspec.search.summary import Summary
from kvspec.spec.difference import AGREEMENT
from kvspec.spec.finding import Finding, key_of
from kvspec.spec.kinds import AnyFinding

EVENTS_SHOWN = 20
WITNESS_EVENTS_SHOWN = 4
RUNNER_MODEL = "what a runner asks for is kvspec's model of it; no runner was run"


def finding_text(saved: Saved) -> str:
    files = {"page": [str(saved.page)] if saved.page else [], "replay": [saved.command]}
    return "\n".join([*trace_lines(saved.finding, saved.witness), *_lines(files)])


def trace_lines(finding: AnyFinding, witness: Path | None = None) -> list[str]:
    sections = _scheduling_sections(finding) if isinstance(finding, Finding) else _bucket_sections(finding, witness)
    return [*map(printable, (title(finding), f"  {finding.violation.message}", "")), *_lines(sections)]


def _lines(sections: dict[str, list[str]]) -> Iterator[str]:
    for heading, rows in sections.items():
        yield from (printable(f"  {'' if index else heading:8}{row}") for index, row in enumerate(rows))


def _scheduling_sections(finding: Finding) -> dict[str, list[str]]:
    return {
        "config": list(knobs(finding).values()) or ["the defaults"],
        "events": events_text(finding.scenario.events, EVENTS_SHOWN),
        "steps": side_by_side(finding.sides) if finding.sides else step_table(finding.run.trace),
        "broken": [
            f"{side.engine} breaks {key_of(side.violation)}: {side.violation.message}"
            for side in finding.sides
            if side.violation
        ],
        "holds": [f"with {remedy}" for remedy in remedies(finding)],
    }


def _bucket_sections(finding: BucketFinding, witness: Path | None) -> dict[str, list[str]]:
    sections = {"config": settings_lines(finding.scenario.config)}
    if finding.witness:
        where = f", saved as {witness}" if witness else ""
        events = events_text(finding.witness.events, WITNESS_EVENTS_SHOWN)
        sections["shape"] = [f"the reference scheduler produces it on these events{where}", *events]
    elif finding.violation.property != AGREEMENT and lookups_of(finding.scenario.probes):
        sections["shape"] = ["its scenario is too large to play"]
    if finding.violation.property.startswith("bucket-"):
        sections["basis"] = [RUNNER_MODEL]
    return sections


def notes(summary: Summary) -> Iterator[str]:
    for finding, why in summary.known:
        yield printable(f"known: {title(finding)}: {why}")
    for entry in summary.stale:
        yield printable(f"no longer reproduces: the baseline's {title(entry)} {entry.reason}".strip())
    for what, count in sorted(summary.tallies.items()):
        yield printable(f"scenarios that {what}: {count:,}")
    yield from map(printable, summary.remarks)
    if summary.never_reached:
        yield f"never reached: {', '.join(summary.never_reached)}"
    for gap in summary.not_checked:
        yield printable(f"not checked: {gap}")


def verdict_line(summary: Summary) -> str:
    parts = [f"{summary.verdict}: {summary.title}"]
    if summary.findings:
        parts.append(counted(len(summary.findings), "finding"))
    if summary.known:
        parts.append(f"{len(summary.known)} known")
    effort = [f"{count:,} {what}" for what, count in summary.counts.items()]
    if summary.scenarios or not effort:
        effort += [counted(summary.scenarios, "scenario")] + [counted(summary.steps, "step")] * (
            not summary.about_buckets
        )
    parts.append(f"{', '.join(effort)} in {summary.seconds:.1f} s")
    if summary.seed is not None:
        parts.append(f"{summary.verdicts['refused'] / max(1, summary.scenarios):.0%} of configs refused")
        parts.append(f"seed {summary.seed}")
    return printable("; ".join(filter(None, [*parts, summary.reason])))
