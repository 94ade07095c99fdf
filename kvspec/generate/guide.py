"""Keeps the scenarios in which two situations meet for the first time."""

from dataclasses import dataclass, field
from itertools import combinations
from random import Random

from kvspec.spec.features import options_of
from kvspec.spec.scenario import Scenario
from kvspec.subjects.verdict import Examined

MOST_KEPT = 400
"""Each is replayed by the next run on the same corpus."""

Meetings = frozenset[tuple[str, str]]


def meetings(scenario: Scenario, result: Examined[object]) -> Meetings:
    """A scenario that fails has none: its mutants would only fail again."""
    names = sorted({*result.situations, *options_of(scenario.config)}) if result.verdict == "holds" else []
    return frozenset(combinations(names, 2))


@dataclass
class Guide:
    kept: list[Scenario] = field(default_factory=list)
    seen: set[tuple[str, str]] = field(default_factory=set)

    def offer(self, scenario: Scenario, met: Meetings) -> bool:
        if met <= self.seen or len(self.kept) >= MOST_KEPT:
            return False
        self.seen |= met
        self.kept.append(scenario)
        return True

    def pick(self, random: Random) -> Scenario:
        """What was kept later is rarer."""
        return self.kept[max(random.randrange(len(self.kept)) for _ in range(2))]
