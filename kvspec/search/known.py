"""Sets aside the findings that are no news: those in a baseline, and those that the base has too."""

from collections.abc import Callable

from kvspec.search.backends import Target
from kvspec.search.summary import Summary
from kvspec.search.verdict import examine
from kvspec.spec.baseline import Entry, covering, entry_for
from kvspec.spec.finding import Finding


def still_reproducing(target: Target, baseline: list[Entry], summary: Summary) -> list[Entry]:
    """An entry that cannot be replayed on this engine is kept, since nothing says that it is fixed."""
    kept = []
    for entry in baseline:
        result = examine(target.backend, entry.scenario)
        if result.verdict in ("unsupported", "inconclusive"):
            summary.not_checked.append(f"the baseline's {entry.key}: {result.reason}")
        elif result.finding is None or result.finding.key != entry.key:
            summary.stale.append(entry)
            continue
        kept.append(entry)
    return kept


def with_new_entries(baseline: list[Entry], summary: Summary) -> list[Entry]:
    return baseline + [entry_for(finding) for finding in summary.findings if not covering(baseline, finding)]


def excuse_by_baseline(baseline: list[Entry], summary: Summary) -> None:
    def excuse(finding: Finding) -> str | None:
        if (entry := covering(baseline, finding)) is None:
            return None
        return f"in the baseline ({entry.reason})" if entry.reason else "in the baseline"

    _set_aside(summary, excuse)


def excuse_by_base(base: Target, summary: Summary) -> None:
    """A change is to blame only for a scenario that holds without it."""

    def excuse(finding: Finding) -> str | None:
        base.backend.restart()
        result = examine(base.backend, finding.scenario)
        if result.verdict == "holds":
            return None
        return f"already there: on the base it is {result.finding.key if result.finding else result.verdict}"

    _set_aside(summary, excuse)


def _set_aside(summary: Summary, excuse: Callable[[Finding], str | None]) -> None:
    for finding in summary.findings.copy():
        if why := excuse(finding):
            summary.findings.remove(finding)
            summary.known.append((finding, why))
    summary.conclude({summary.reason: summary.reason})
