"""Facts about multiplication that solvers are slow to think of.

Each is an instance of one lemma, which every proof checks first.
"""

from collections.abc import Iterator
from functools import cache, reduce
from itertools import combinations
from operator import add
from typing import Any

import z3

Quotients = tuple[tuple[Any, Any], ...]
"""Each quotient of a query, with its divisor."""


def lemma_fails() -> Any:
    one, other, divisor = z3.Ints("one other divisor")
    return z3.And(divisor > 0, z3.Not(ordered([one], [other], divisor)))


@cache
def few_hints(quotients: Quotients) -> Any:
    """Orders the multiples of each divisor. Z3 needs these, and more would slow it down."""
    return z3.And(
        [
            ordered([one], [other], divisor)
            for divisor, same in _by_divisor(quotients)
            for one, other in combinations([*same, z3.IntVal(0)], 2)
        ]
    )


@cache
def many_hints(quotients: Quotients) -> Any:
    """For other solvers, it also compares each multiple with sums of the rest."""
    return z3.And(
        [
            ordered([one], [*others, z3.IntVal(small)], divisor)
            for divisor, same in _by_divisor(quotients)
            for one, *rest in (same[index:] + same[:index] for index in range(len(same)))
            for size in range(3)
            for others in combinations(rest, size)
            for small in (-2, -1, 0, 1, 2)
        ]
    )


def _by_divisor(quotients: Quotients) -> Iterator[tuple[Any, list[Any]]]:
    for divisor in dict.fromkeys(divisor for _, divisor in quotients):
        yield divisor, [quotient for quotient, by in quotients if by.eq(divisor)]


def ordered(left: list[Any], right: list[Any], divisor: Any) -> Any:
    """The lemma: multiplying by a positive divisor keeps the order of two sums, and widens a gap to the divisor."""
    one, other = reduce(add, left), reduce(add, right)
    first, second = (reduce(add, (each * divisor for each in terms)) for terms in (left, right))
    return z3.And(
        z3.Implies(one < other, first + divisor <= second),
        z3.Implies(one == other, first == second),
        z3.Implies(one > other, first >= second + divisor),
    )
