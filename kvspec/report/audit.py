"""The answer of `kvspec buckets`, as text and as JSON."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from kvspec.files.bucket_environment import FILE, OLD_STRATEGY, STRATEGY, STRATEGY_NAMES
from kvspec.report.bucket_settings import settings_lines
from kvspec.report.text import RUNNER_MODEL, printable
from kvspec.search.buckets.audit import Audit, PhaseAudit, bucket_count, is_sound, mean_padding
from kvspec.search.buckets.tuning import Suggestion
from kvspec.search.verdict import Verdict
from kvspec.spec.buckets.config import BucketConfig
from kvspec.spec.buckets.lookup import Stretch
from kvspec.spec.buckets.shapes import Phase

FORMAT = 1
SHOWN = 4

_UNITS = {"sequences": "sequences", "query": "query tokens", "blocks": "blocks"}


@dataclass
class Report:
    description: str
    config: BucketConfig
    audit: Audit
    remarks: list[str]
    witnesses: dict[Phase, str] = field(default_factory=dict)
    """How the first gap of each phase is backed."""
    cap: int | None = None
    suggestion: Suggestion | None = None
    suggested_file: Path | None = None

    @property
    def verdict(self) -> Verdict:
        if any(each.gaps or each.past_limits for each in self.audit.values()):
            return "violated"
        return "holds" if is_sound(self.audit) else "inconclusive"

    def settings_of(self, suggestion: Suggestion) -> dict[str, str]:
        config = suggestion.config
        if config.bucket_file:
            source = {FILE: str(self.suggested_file)}
        else:
            source = {STRATEGY: next(short for short, name in STRATEGY_NAMES.items() if name == config.strategy)}
        # Commits that have only the two first strategies read only the older variable.
        older = {OLD_STRATEGY: "false"} if config.strategy == "linear" and not config.bucket_file else {}
        return source | older | {name: str(value) for name, value in config.variables.items()}


def audit_text(report: Report) -> str:
    lines = [report.description, *(f"  {line}" for line in settings_lines(report.config))]
    lines += ["  A shape is (sequences, query tokens, blocks)."]
    for phase, each in report.audit.items():
        lines += ["", f"{phase}: {len(each.buckets):,} buckets for {each.shapes:,} shapes"]
        for heading, rows in _sections(each, report.witnesses.get(phase)).items():
            lines += (f"  {heading if index == 0 else '':11}{row}" for index, row in enumerate(rows))
    lines += ["", *_suggestion(report), *(f"note: {remark}" for remark in [*report.remarks, RUNNER_MODEL])]
    uncovered = sum(each.uncovered for each in report.audit.values())
    return "\n".join(
        map(printable, [*lines, f"{report.verdict}: {_figures(report.audit)}, {uncovered:,} uncovered shapes"])
    )


def _figures(audit: Audit) -> str:
    return f"{bucket_count(audit):,} buckets, {mean_padding(audit):.1%} mean padding"


def _sections(audit: PhaseAudit, witness: str | None) -> dict[str, list[str]]:
    covered = "none, as Z3 proved" if audit.decided else "none seen, but Z3 could not confirm it"
    gaps = [f"{audit.uncovered:,} shapes", *_some(list(map(_span, audit.gaps))), *filter(None, [witness])]
    unused = f"{len(audit.unused):,} buckets cannot occur: {', '.join(_some(list(map(str, audit.unused))))}"
    return {
        "uncovered": gaps if audit.gaps else [covered],
        "unused": [unused if audit.unused else "none"],
        "unfit": _some(audit.past_limits),
        "padding": [
            f"{_UNITS[name]}: worst {each.worst:,} at {each.worst_shape}, mean {each.mean:,.1f} ({each.share:.1%})"
            for name, each in audit.padding.items()
        ],
    }


def _span(gap: Stretch) -> str:
    return f"{gap.first} to {gap.last}" if gap.size > 1 else str(gap.first)


def _some(items: list[str]) -> list[str]:
    return items if len(items) <= SHOWN else [*items[: SHOWN - 1], "...", items[-1]]


def _suggestion(report: Report) -> Iterator[str]:
    if report.cap is None:
        return
    if (suggestion := report.suggestion) is None:
        yield f"No settings were found that cover every shape with at most {report.cap:,} buckets."
    elif suggestion.config == report.config:
        yield f"Nothing better than these settings was found with at most {report.cap:,} buckets."
    else:
        yield f"With at most {report.cap:,} buckets, these cover every shape: {_figures(suggestion.audit)}."
        yield "Unset your other bucket variables, and:"
        yield from (f"  export {name}={shlex.quote(value)}" for name, value in report.settings_of(suggestion).items())
    yield ""


def audit_json(report: Report) -> str:
    suggestion = report.suggestion and {
        "environment": report.settings_of(report.suggestion),
        "buckets": bucket_count(report.suggestion.audit),
        "mean_padding": mean_padding(report.suggestion.audit),
    }
    phases = {
        phase: {
            "buckets": len(each.buckets),
            "shapes": each.shapes,
            "uncovered": each.uncovered,
            "gaps": [[gap.first, gap.last] for gap in each.gaps],
            "unused": each.unused,
            "unfit": each.past_limits,
            "padding": {name: asdict(padding) for name, padding in each.padding.items()},
        }
        for phase, each in report.audit.items()
    }
    head = {"format": FORMAT, "description": report.description, "verdict": report.verdict}
    totals = {"buckets": bucket_count(report.audit), "mean_padding": mean_padding(report.audit)}
    rest = {"suggestion": suggestion, "notes": [*report.remarks, RUNNER_MODEL]}
    return json.dumps(head | {"config": asdict(report.config)} | totals | phases | rest) + "\n"
