"""Small random choices that all generators use."""

from random import Random


def chance(random: Random, percent: int) -> bool:
    # Hypothesis prefers small draws, so the rare case takes the large ones.
    return random.randint(0, 99) >= 100 - percent


def near(random: Random, edge: int) -> int:
    return max(1, edge + random.choice((0, 1, -1, 0, 2)))
