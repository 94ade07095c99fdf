"""Integers whose comparisons fork, so that `if`, `min` and `max` work on them unchanged.

A bare Z3 term would not do: `bool(x == y)` on one is silently false.
"""

import operator
from collections.abc import Callable
from typing import Any

import z3

from kvspec.solver.hints import ordered
from kvspec.solver.paths import CURRENT, Excluded


class Condition:
    def __init__(self, term: Any) -> None:
        self.term = term

    def __bool__(self) -> bool:
        return CURRENT.get().branch(self.term)

    def __eq__(self, other: object) -> bool:
        return bool(self) == bool(other)


def formula(value: object) -> Any:
    """A Python or symbolic truth value, as a Z3 formula."""
    return value.term if isinstance(value, Condition) else z3.BoolVal(bool(value))


def term(value: object) -> Any:
    if isinstance(value, Integer):
        return value.term
    if isinstance(value, int | Condition):
        return z3.IntVal(int(value if isinstance(value, int) else bool(value)))
    raise TypeError(f"only integers run on the solver, not {type(value).__name__}")


def _arithmetic(apply: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    def forward(self: object, other: object) -> "Integer":
        return Integer(z3.simplify(apply(term(self), term(other))))

    return forward, lambda self, other: forward(other, self)


def _comparison(apply: Callable[[Any, Any], Any]) -> Any:
    return lambda self, other: Condition(apply(term(self), term(other)))


class Integer:
    def __init__(self, term: Any) -> None:
        self.term = term

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(lambda left, right: CURRENT.get().divide(left, right)[0])
    __mod__, __rmod__ = _arithmetic(lambda left, right: CURRENT.get().divide(left, right)[1])
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)

    def __neg__(self) -> "Integer":
        return Integer(-self.term)

    def __bool__(self) -> bool:
        return CURRENT.get().branch(self.term != 0)


def assume(*premises: object) -> None:
    """States premises. With plain integers, it raises Excluded if one is false."""
    for premise in premises:
        if isinstance(premise, Condition):
            CURRENT.get().facts.append(premise.term)
        elif not premise:
            raise Excluded


def compare_multiples(one: int, other: int, by: int) -> None:
    """A hint, and no premise: it points the solver to what multiplying two numbers by a third does to their order."""
    if isinstance(by, Integer):
        CURRENT.get().facts.append(z3.Implies(by.term > 0, ordered([term(one)], [term(other)], by.term)))
