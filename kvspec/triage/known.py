"""Sets aside the findings that are no news: those in a baseline, and those that the other engine has too."""

from collections.abc import Callable
from itertools import islice

from kvspec.files.baseline import Entry, entry_for
from kvspec.generate.walker import neighbours
from kvspec.search.summary import Summary
from kvspec.spec.finding import Finding, covering, key_of
from kvspec.spec.kinds import AnyFinding
from kvspec.subjects.pair import Pair, at_fault
from kvspec.subjects.subjects import AnySubject, AnyTarget, examine_saved

NEIGHBOURS = 300


def still_reproducing(subject: AnySubject, baseline: list[Entry], summary: Summary) -> list[Entry]:
    """An entry that cannot be replayed on this engine is kept, since nothing says that it is fixed."""
    kept = []
    for entry in baseline:
        result = examine_saved(subject, entry.scenario)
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
    def excuse(finding: AnyFinding) -> str | None:
        if (entry := covering(baseline, finding)) is None:
            return None
        return f"in the baseline ({entry.reason})" if entry.reason else "in the baseline"

    _set_aside(summary, excuse)


def excuse_by_base(base: AnyTarget, summary: Summary) -> None:
    """A change is to blame only for a scenario that holds without it."""

    def excuse(finding: AnyFinding) -> str | None:
        base.restart()
        result = examine_saved(base, finding.scenario)
        if result.verdict == "holds":
            return None
        return f"already there: on the base it is {result.finding.key if result.finding else result.verdict}"

    _set_aside(summary, excuse)


def excuse_shared_faults(pair: AnySubject, summary: Summary) -> None:
    """Under different policies, a fault that both engines have can take different timing to show."""

    def excuse(finding: AnyFinding) -> str | None:
        if not isinstance(finding, Finding) or finding.violation.clause != "verdict":
            return None
        if not isinstance(pair, Pair) or not (pair.outcomes_only or pair.ignored):
            return None
        index = at_fault(finding.sides)
        broken, other = finding.sides[index].violation, pair.targets[1 - index]
        for scenario in islice(neighbours(finding.scenario), NEIGHBOURS):
            if broken and (found := other.examine(scenario).finding) and found.key == key_of(broken):
                return f"{pair.names[1 - index]} breaks {found.key} too, on the same config with other events"
        return None

    _set_aside(summary, excuse)


def _set_aside(summary: Summary, excuse: Callable[[AnyFinding], str | None]) -> None:
    for finding in summary.findings.copy():
        if why := excuse(finding):
            summary.findings.remove(finding)
            summary.known.append((finding, why))
    summary.conclude({summary.reason: summary.reason})
