"""Finds where in a list of releases an outcome changes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field


@dataclass
class Bisection:
    outcomes: dict[str, str | None] = field(default_factory=dict)
    """Of each release that was tried. None means that it could not say."""
    candidates: list[str] = field(default_factory=list)
    """The first release known to differ, after any just before it that could not say."""


def bisect(releases: Sequence[str], outcome: Callable[[str], str | None]) -> Bisection:
    """It assumes that the first release's outcome does not come back once it has changed."""
    result = Bisection({release: outcome(release) for release in (releases[0], releases[-1])})
    first, last = result.outcomes[releases[0]], result.outcomes[releases[-1]]
    if first is None or last is None or first == last:
        return result
    low, high = 0, len(releases) - 1
    while untried := [index for index in range(low + 1, high) if releases[index] not in result.outcomes]:
        middle = untried[len(untried) // 2]
        seen = result.outcomes[releases[middle]] = outcome(releases[middle])
        if seen == first:
            low = middle
        elif seen is not None:
            high = middle
    result.candidates = list(releases[low + 1 : high + 1])
    return result
