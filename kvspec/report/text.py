"""A finding as a bug report, and a run in a few lines. Plain text, for the terminal, JUnit and pytest."""

from collections.abc import Iterator
from dataclasses import fields
from itertools import groupby

from kvspec.files.scenarios import event_fields
from kvspec.report.saved import Saved
from kvspec.search.summary import Summary
from kvspec.spec.baseline import Entry
from kvspec.spec.config import Config
from kvspec.spec.finding import Finding
from kvspec.spec.scenario import Abort, Event, Step
from kvspec.spec.trace import Scheduled, Settled, Trace, Work

STEPS_SHOWN = 5
EVENTS_SHOWN = 20


def title(finding: Finding | Entry) -> str:
    return f"{finding.key} [{', '.join(sorted(finding.needs))}]" if finding.needs else finding.key


def finding_text(saved: Saved) -> str:
    finding = saved.finding
    message, events = finding.violation.message, finding.scenario.events
    more = [f"and {len(events) - EVENTS_SHOWN} more"] if len(events) > EVENTS_SHOWN else []
    sections = {
        "config": list(_knobs(finding)) or ["the defaults"],
        "events": [event_text(event) for event in events[:EVENTS_SHOWN]] + more,
        "steps": _step_table(finding.run.trace),
        "replay": [saved.command],
    }
    lines = [title(finding), f"  {message}", ""]
    for heading, rows in sections.items():
        lines += (f"  {heading if index == 0 else '':8}{row}" for index, row in enumerate(rows))
    return "\n".join(map(printable, lines))


def printable(text: str) -> str:
    """Engines' messages can hold control characters, which belong neither in a terminal nor in XML."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def notes(summary: Summary) -> Iterator[str]:
    for finding, why in summary.known:
        yield printable(f"known: {title(finding)}: {why}")
    for entry in summary.stale:
        yield printable(f"no longer reproduces: the baseline's {title(entry)} {entry.reason}".strip())
    yield from map(printable, summary.remarks)
    if summary.never_reached:
        yield f"never reached: {', '.join(summary.never_reached)}"
    for gap in summary.not_checked:
        yield printable(f"not checked: {gap}")


def verdict_line(summary: Summary) -> str:
    parts = [f"{summary.verdict}: {summary.engine}"]
    if summary.findings:
        parts.append(_counted(len(summary.findings), "finding"))
    if summary.known:
        parts.append(f"{len(summary.known)} known")
    effort = [f"{count:,} {what}" for what, count in summary.counts.items()]
    if summary.scenarios or not effort:
        effort += [_counted(summary.scenarios, "scenario"), _counted(summary.steps, "step")]
    parts.append(f"{', '.join(effort)} in {summary.seconds:.1f} s")
    if summary.seed is not None:
        parts.append(f"{summary.verdicts['refused'] / max(1, summary.scenarios):.0%} of configs refused")
        parts.append(f"seed {summary.seed}")
    return printable("; ".join(filter(None, [*parts, summary.reason])))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _knobs(finding: Finding) -> Iterator[str]:
    """Those that shrinking could not return to their defaults."""
    config, roomy = finding.scenario.config, Config()
    for knob in (each.name for each in fields(Config)):
        value, name = getattr(config, knob), finding.run.layout.flag_names.get(knob, knob)
        if value == getattr(roomy, knob):
            continue
        if knob == "groups":
            yield f"cache groups: {', '.join(map(str, value))}"
        elif knob == "pool_blocks":
            yield f"memory for {value} blocks"
        elif isinstance(value, bool):
            yield name if value else f"{name} off"
        else:
            yield f"{name} {value}"


def event_text(event: Event) -> str:
    if isinstance(event, Step):
        return _counted(event.times, "step")
    if isinstance(event, Abort):
        return f"abort {event.request}"
    prompt = " + ".join(f"{length} of {segment}" for segment, length in event.prompt)
    details = [
        f"{name} {value}" for name, value in event_fields(event).items() if name not in ("event", "request", "prompt")
    ]
    return ", ".join([f"add {event.request}: prompt {prompt}", *details])


def _step_table(trace: Trace) -> list[str]:
    """The last steps, and before them the last that admitted or preempted. Equal steps share a row."""
    steps: list[tuple[bool, list[str]]] = []
    settled = 0
    for record in trace:
        if isinstance(record, Scheduled):
            steps.append((bool(record.preempted) or any(work.admitted for work in record.work), _step(record)))
        elif isinstance(record, Settled):
            steps[settled][1].extend(f"{output.request} ends" for output in record.outputs if output.ending)
            settled += 1
    rows: list[str] = []
    turning_points: list[int] = []
    number = 1
    for (is_turning_point, parts), same in groupby(steps):
        last = number + len(list(same)) - 1
        turning_points += [len(rows)] * is_turning_point
        rows.append(f"{number if number == last else f'{number}-{last}':>7}  {'; '.join(parts)}")
        number = last + 1
    shown = {*turning_points[-STEPS_SHOWN:], *range(len(rows))[-STEPS_SHOWN:]}
    table: list[str] = []
    for is_shown, indices in groupby(range(len(rows)), shown.__contains__):
        table += [rows[index] for index in indices] if is_shown else [f"{'...':>7}"]
    return table


def _step(step: Scheduled) -> list[str]:
    parts = [", ".join(map(_work, step.work)) or "nothing", f"{step.free} free"]
    for what, names in (("refused", step.refused), ("preempted", step.preempted)):
        if names:
            parts.append(f"{what} {', '.join(dict.fromkeys(names))}")
    return parts


def _work(work: Work) -> str:
    drafts = f" ({work.accepted} of {work.drafts} drafts right)" if work.drafts else ""
    return f"{work.request} {work.start}+{work.count}{drafts}"
