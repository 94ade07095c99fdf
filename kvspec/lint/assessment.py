"""What has been established about one launch on one release."""

from dataclasses import dataclass, field

from kvspec.engines.inquiries import Settings
from kvspec.lint.summary import Summary
from kvspec.spec.arithmetic import Blocks
from kvspec.spec.config import Config
from kvspec.spec.finding import Finding
from kvspec.spec.layout import Layout

_HANGS = ("progress", "completion")
MILD = ("window-bound", "watermark", "fairness", "no-thrash", "step-limits:split-prompt")
"""Findings with such keys cost memory or change the order of requests, and every answer is still right."""


def effect_of(finding: Finding) -> str:
    violation = finding.violation
    if violation.property in _HANGS or violation.clause == "spin":
        return "hang"
    return "crash" if violation.property == "no-crash" else "misbehave"


@dataclass(frozen=True)
class Fix:
    change: str
    """As the operator would type it."""
    is_nearest: bool = False
    remaining: str = ""
    """The key of another finding that shows with the change."""
    is_confirmed: bool = True
    """With it the release has started, and has served the requests that failed."""


@dataclass
class Fault:
    finding: Finding | None
    """None for a refusal at start-up."""
    message: str
    why: str = ""
    releases: str = ""
    fixes: list[Fix] = field(default_factory=list)

    @property
    def effect(self) -> str:
        return effect_of(self.finding) if self.finding else "be refused"


@dataclass(frozen=True)
class Capacity:
    per_request: tuple[Blocks, ...]
    """The most that a full-length request holds in each group."""
    needed: Blocks
    """A pool that serves a request of any length."""
    is_confirmed: bool
    """The longest request has finished in that pool on the release."""
    block_bytes: int
    pool: Blocks | None

    @property
    def requests(self) -> int | None:
        return None if self.pool is None else max(0, self.pool - 1) // sum(self.per_request)


@dataclass
class Assessment:
    launch: str
    summary: Summary
    settings: Settings = field(default_factory=dict)
    """As read, and free of secrets."""
    config: Config | None = None
    layout: Layout | None = None
    capacity: Capacity | None = None
    faults: list[Fault] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    """Why the absence of a fault would mean nothing."""
    assumed: list[str] = field(default_factory=list)
    log: str = ""
    """What the log's figures look like."""

    def conclude(self) -> None:
        summary = self.summary
        summary.findings = [fault.finding for fault in self.faults if fault.finding]
        summary.conclude(dict.fromkeys(self.missing, True))
        if self.faults and not summary.findings:
            summary.verdict, summary.reason = "refused", self.faults[0].message
