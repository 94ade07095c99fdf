"""The answer of `kvspec buckets`, as text and as JSON."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from kvspec.buckets.environment import FILE, OLD_STRATEGY, STRATEGY, STRATEGY_NAMES
from kvspec.buckets.finding import settings_lines
from kvspec.buckets.search.audit import Audit, PhaseAudit, bucket_count, mean_padding
from kvspec.buckets.search.tuning import Suggestion
from kvspec.buckets.spec.config import BucketConfig
from kvspec.buckets.spec.lookup import Stretch
from kvspec.report.words import printable
from kvspec.search.results import Report

SHOWN = 4

_UNITS = {"sequences": "sequences", "query": "query tokens", "blocks": "blocks"}


@dataclass(frozen=True, kw_only=True)
class AuditReport(Report):
    config: BucketConfig
    audit: Audit
    cap: int | None = None
    suggestions: list[Suggestion] = field(default_factory=list)
    """The least padding first."""
    suggested_file: Path | None = None

    def fields(self) -> dict[str, Any]:
        suggestions = [{"environment": self.settings_of(each), **_totals(each.audit)} for each in self.suggestions]
        phases: dict[str, object] = {
            phase: {
                "buckets": len(each.buckets),
                "shapes": each.shapes,
                "uncovered": each.uncovered,
                "gaps": [[gap.first, gap.last] for gap in each.gaps],
                "unused": each.unused,
                "unfit": each.past_limits,
                "padding": {name: asdict(padding) for name, padding in each.padding.items()},
            }
            for phase, each in self.audit.items()
        }
        return {"config": asdict(self.config), **_totals(self.audit), **phases, "suggestions": suggestions}

    def settings_of(self, suggestion: Suggestion) -> dict[str, str]:
        config = suggestion.config
        if config.bucket_file:
            source = {FILE: str(self.suggested_file)}
        else:
            source = {STRATEGY: next(short for short, name in STRATEGY_NAMES.items() if name == config.strategy)}
        # Commits that have only the two first strategies read only the older variable.
        older = {OLD_STRATEGY: "false"} if config.strategy == "linear" and not config.bucket_file else {}
        return source | older | {name: str(value) for name, value in config.variables.items()}


def audit_text(report: AuditReport) -> str:
    lines = [report.about.description, *(f"  {line}" for line in settings_lines(report.config))]
    lines += ["  A shape is (sequences, query tokens, blocks)."]
    for phase, each in report.audit.items():
        lines += ["", f"{phase}: {len(each.buckets):,} buckets for {each.shapes:,} shapes"]
        for heading, rows in _sections(each).items():
            lines += (f"  {heading if index == 0 else '':11}{row}" for index, row in enumerate(rows))
    return "\n".join(map(printable, [*lines, "", f"In all: {_figures(report.audit)}.", "", *_suggestion(report)]))


def _figures(audit: Audit) -> str:
    return f"{bucket_count(audit):,} buckets, {mean_padding(audit):.1%} mean padding"


def _sections(audit: PhaseAudit) -> dict[str, list[str]]:
    covered = "none, as Z3 proved" if audit.decided else "none seen, but Z3 could not confirm it"
    gaps = [f"{audit.uncovered:,} shapes", *_some(list(map(_span, audit.gaps)))]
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


def _suggestion(report: AuditReport) -> Iterator[str]:
    if report.cap is None:
        return
    if not report.suggestions:
        yield f"No settings were found that cover every shape with at most {report.cap:,} buckets."
    for index, suggestion in enumerate(report.suggestions):
        if suggestion.config == report.config:
            yield f"Nothing better than these settings was found with at most {report.cap:,} buckets."
            break
        lead = "Without a file" if index else f"With at most {report.cap:,} buckets"
        yield f"{lead}, these cover every shape: {_figures(suggestion.audit)}. Unset other bucket variables."
        yield from (f"  export {name}={shlex.quote(value)}" for name, value in report.settings_of(suggestion).items())
    yield ""


def _totals(audit: Audit) -> dict[str, float]:
    return {"buckets": bucket_count(audit), "mean_padding": mean_padding(audit)}
