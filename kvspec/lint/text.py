"""The verdict on a launch, for an operator."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kvspec.engines.inquiries import flag_of
from kvspec.lint.assessment import Assessment, Capacity, Fault, Fix
from kvspec.report.saved import Saved
from kvspec.report.steps import step_table
from kvspec.report.text import EVENTS_SHOWN
from kvspec.report.words import counted, events_text, printable
from kvspec.spec.config import Config
from kvspec.spec.layout import GroupLayout, Layout

CANNOT_SEE = (
    "workers, kernels, networks, GPU memory and data-parallel ranks; "
    "grammars, streaming input, pause and reset are left to `kvspec check`"
)


@dataclass
class Linted:
    assessment: Assessment
    saved: list[Saved] = field(default_factory=list)
    """One for each of its findings, in their order."""
    scripts: dict[Path, Path] = field(default_factory=dict)
    """The client script for a saved scenario."""


def headline(assessment: Assessment) -> str:
    if assessment.faults:
        verdict = f"will {' and '.join(dict.fromkeys(fault.effect for fault in assessment.faults))}"
    else:
        verdict = "no scheduler fault found" if assessment.summary.verdict == "holds" else "unknown"
    return printable(f"{assessment.launch} on {assessment.summary.description or assessment.summary.engine}: {verdict}")


def lint_text(linted: Linted) -> str:
    rows = [(heading, row) for heading, rows in _sections(linted) for heading, row in _headed(heading, rows)]
    return "\n".join([headline(linted.assessment), *(printable(f"  {heading:11}{row}") for heading, row in rows)])


def _headed(heading: str, rows: list[str]) -> Iterator[tuple[str, str]]:
    return (("" if index else heading, row) for index, row in enumerate(filter(None, rows)))


def _sections(linted: Linted) -> Iterator[tuple[str, list[str]]]:
    assessment, summary = linted.assessment, linted.assessment.summary
    for fault in assessment.faults:
        yield from _fault_sections(fault, linted)
    if summary.verdict == "refused" and summary.scenarios and not assessment.missing:
        yield "then", ["with that mended, no scheduler fault was found: no hang and no crash"]
    yield "missing", assessment.missing
    yield "log", [assessment.log]
    yield "read", [" ".join(_as_flag(name, value) for name, value in assessment.settings.items())]
    if assessment.config and assessment.layout:
        yield "derived", _derived(assessment.config, assessment.layout)
    if assessment.capacity and assessment.layout:
        yield "capacity", list(_capacity(assessment.capacity, assessment.layout))
    if not summary.findings:
        proved = [each for each in summary.statements if each.verdict == "proved"]
        basis = [f"(with this config's numbers, {each.note}, and not of the engine's code)" for each in proved[:1]]
        yield "proved", [*(each.sentence for each in proved), *basis]
        yield "not proved", [each.sentence for each in summary.statements if each.verdict != "proved"]
    if summary.scenarios:
        effort = (
            f"{counted(summary.scenarios, 'scenario')} and {counted(summary.steps, 'step')} in {summary.seconds:.1f} s"
        )
        media = ", with media" if assessment.config and assessment.config.media_size else ""
        yield "searched", [f"{effort} on the release{media}, seed {summary.seed}"]
    yield "assumed", assessment.assumed
    mild = [f"{finding.key} is broken, but {why}: {finding.violation.message}" for finding, why in summary.known]
    yield "notes", [*mild, *summary.remarks]
    yield "cannot see", [CANNOT_SEE] * bool(summary.scenarios and not summary.findings)


def _fault_sections(fault: Fault, linted: Linted) -> Iterator[tuple[str, list[str]]]:
    finding = fault.finding
    yield "what", [f"{fault.message} ({finding.key})" if finding else fault.message]
    yield "why", [fault.why]
    yield (
        "fix",
        list(map(_fix_text, fault.fixes)) or ["no change of a single flag was found to mend it"] * bool(finding),
    )
    yield "releases", [fault.releases or "no later release without it is known" * bool(finding)]
    for saved in (each for each in linted.saved if finding and each.finding is finding):
        assert finding
        yield "requests", events_text(finding.scenario.events, EVENTS_SHOWN)
        yield "steps", step_table(finding.run.trace)
        yield "replay", [saved.command]
        script = linted.scripts.get(saved.path)
        yield "client", [f"python {script} URL" if script else "none: it takes more than plain completions"]


def _fix_text(fix: Fix) -> str:
    remains = f"; {fix.remaining} remains" if fix.remaining else ""
    confirmed = "confirmed on the release" if fix.is_confirmed else "not confirmed"
    return f"{fix.change}  ({'the nearest safe value, ' * fix.is_nearest}{confirmed}{remains})"


def _as_flag(name: str, value: object) -> str:
    if isinstance(value, bool):
        return flag_of(name if value else f"no_{name}")
    return f"{flag_of(name)} {json.dumps(value) if isinstance(value, dict | list) else value}"


def _group_name(group: GroupLayout) -> str:
    return f"{group.kind}({group.span})" if group.span else group.kind


def _derived(config: Config, layout: Layout) -> list[str]:
    groups = ", ".join(f"{count} {name}" for name, count in Counter(map(_group_name, layout.groups)).items())
    switches = {
        "chunked prefill": config.chunked_prefill,
        "prefix caching": config.prefix_cache,
        "async scheduling": config.async_steps,
    }
    drafts = [f"{config.drafts} drafts as by {config.drafter}"] * bool(config.drafts)
    return [
        f"block size {layout.block_size}; cache groups: {groups}",
        " ".join(map(layout.quote, ("max_model_len", "token_budget", "max_running"))),
        ", ".join([*(f"{name} {'on' if is_on else 'off'}" for name, is_on in switches.items()), *drafts]),
    ]


def _capacity(capacity: Capacity, layout: Layout) -> Iterator[str]:
    held = Counter(zip(map(_group_name, layout.groups), capacity.per_request, strict=True))
    parts = (f"{blocks} in {'each' if count > 1 else 'the'} {name} group" for (name, blocks), count in held.items())
    yield f"a full-length request holds up to {sum(capacity.per_request)} blocks: {', '.join(parts)}"
    size = f"{capacity.needed * capacity.block_bytes / 2**30:.2f} GiB a GPU"
    basis = "confirmed on the release" if capacity.is_confirmed else "by the contract's bound"
    yield f"the pool needs at least {capacity.needed} blocks, the null block included ({size}; {basis})"
    if capacity.pool is None:
        yield f"each further full-length request needs {sum(capacity.per_request)} more"
    else:
        usable = capacity.pool - len(layout.reserved)
        fit = counted(capacity.requests or 0, "full-length request")
        yield f"the pool has {capacity.pool} blocks ({usable} usable), which is room for {fit}"
