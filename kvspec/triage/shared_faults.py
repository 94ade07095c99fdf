"""Sets aside a difference between two engines that only shows a fault of both."""

from dataclasses import replace
from itertools import islice

from kvspec.generate.walker import neighbours
from kvspec.spec.finding import AnyFinding, Finding, key_of
from kvspec.subjects.pair import Pair, at_fault
from kvspec.subjects.verdict import Subject

NEIGHBOURS = 300


def excused_if_shared(pair: Subject, finding: AnyFinding) -> AnyFinding:
    """Under different policies, a fault that both engines have can take different timing to show."""
    if finding.excuse or not isinstance(finding, Finding) or finding.violation.clause != "verdict":
        return finding
    if not isinstance(pair, Pair) or not (pair.outcomes_only or pair.ignored):
        return finding
    index = at_fault(finding.sides)
    broken, other = finding.sides[index].violation, pair.targets[1 - index]
    for scenario in islice(neighbours(finding.scenario), NEIGHBOURS):
        if broken and (found := other.examine(scenario).finding) and found.key == key_of(broken):
            why = f"{pair.names[1 - index]} breaks {found.key} too, on the same config with other events"
            return replace(finding, excuse=why)
    return finding
