"""A finding as a bug report, and a run in a few lines. Plain text, for the terminal, JUnit and pytest."""

from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path

from kvspec.files.scenarios import event_fields
from kvspec.report.bucket_settings import settings_lines
from kvspec.report.saved import Saved
from kvspec.report.steps import side_by_side, step_table
from kvspec.search.buckets.probes import lookups_of
from kvspec.search.summary import Summary
from kvspec.spec.baseline import Entry
from kvspec.spec.buckets.finding import BucketFinding
from kvspec.spec.config import Config
from kvspec.spec.difference import AGREEMENT
from kvspec.spec.finding import Finding, key_of
from kvspec.spec.kinds import AnyFinding
from kvspec.spec.scenario import Abort, Event, Pause, Reset, Resume, Step

EVENTS_SHOWN = 20
WITNESS_EVENTS_SHOWN = 4
RUNNER_MODEL = "what a runner asks for is kvspec's model of it; no runner was run"


def title(finding: AnyFinding | Entry) -> str:
    return f"{finding.key} [{', '.join(sorted(finding.needs))}]" if finding.needs else finding.key


def finding_text(saved: Saved) -> str:
    finding = saved.finding
    sections = (
        _scheduling_sections(finding) if isinstance(finding, Finding) else _bucket_sections(finding, saved.witness)
    )
    lines = [title(finding), f"  {finding.violation.message}", ""]
    for heading, rows in (sections | {"replay": [saved.command]}).items():
        lines += (f"  {heading if index == 0 else '':8}{row}" for index, row in enumerate(rows))
    return "\n".join(map(printable, lines))


def _scheduling_sections(finding: Finding) -> dict[str, list[str]]:
    return {
        "config": list(knobs(finding)) or ["the defaults"],
        "events": events_text(finding.scenario.events, EVENTS_SHOWN),
        "steps": side_by_side(finding.sides) if finding.sides else step_table(finding.run.trace),
        "broken": [
            f"{side.engine} breaks {key_of(side.violation)}: {side.violation.message}"
            for side in finding.sides
            if side.violation
        ],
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


def events_text(events: tuple[Event, ...], shown: int) -> list[str]:
    more = [f"and {len(events) - shown} more"] if len(events) > shown else []
    return [event_text(event) for event in events[:shown]] + more


def printable(text: str) -> str:
    """Engines' messages can hold control characters, which belong neither in a terminal nor in XML."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def knobs(finding: Finding) -> Iterator[str]:
    """Those that shrinking could not return to their defaults."""
    config, roomy = finding.scenario.config, Config()
    for knob in (each.name for each in fields(Config)):
        value, name = getattr(config, knob), finding.run.layout.flag_names.get(knob, knob)
        if value == getattr(roomy, knob):
            continue
        if knob == "groups":
            yield f"cache groups: {', '.join(map(str, value))}"
        elif knob == "engine_args":
            yield from (f"{flag} {setting}".strip() for flag, setting in value.items())
        elif knob == "pool_blocks":
            yield f"memory for {value} blocks"
        elif isinstance(value, bool):
            yield name if value else f"{name} off"
        else:
            yield f"{name} {value}"


def event_text(event: Event) -> str:
    if isinstance(event, Step):
        return counted(event.times, "step")
    if isinstance(event, Abort):
        return f"abort {event.request}"
    if isinstance(event, Pause):
        return f"pause in the mode {event.mode}"
    if isinstance(event, Resume):
        return "resume"
    if isinstance(event, Reset):
        return f"reset the prefix cache{', preempting what runs' * event.preempt}"
    prompt = " + ".join(f"{length} of {segment}" for segment, length in event.prompt)
    details = [
        f"{name} {value}" for name, value in event_fields(event).items() if name not in ("event", "request", "prompt")
    ]
    return ", ".join([f"{event.event} {event.request}: prompt {prompt}", *details])
