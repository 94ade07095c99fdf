"""Decides whether every shape that a runner asks for has a bucket."""

from functools import lru_cache
from typing import Any, Literal

import z3

from kvspec.buckets.spec.lookup import columns_of, merged_queries
from kvspec.buckets.spec.reach import Limits, is_reachable
from kvspec.buckets.spec.shapes import Phase, Shape
from kvspec.solver.paths import all_paths
from kvspec.solver.symbolic import Integer, formula

SECONDS = 5

_UNKNOWNS = _SEQUENCES, _QUERY, _BLOCKS = z3.Ints("sequences query blocks")


def uncovered_shape(limits: Limits, phase: Phase, buckets: list[Shape]) -> Shape | Literal["none", "unknown"]:
    solver = z3.Solver()
    solver.set(timeout=1000 * SECONDS)
    solver.add(_reachable(limits, phase))
    if phase == "prompt":
        solver.add(
            *(z3.Implies(size == _SEQUENCES, most >= _QUERY) for size, most in merged_queries(limits, buckets).items())
        )
    for (sequences, query), blocks in columns_of(buckets).items():
        solver.add(z3.Or(sequences < _SEQUENCES, query < _QUERY, blocks[-1] < _BLOCKS))
    if (answer := solver.check()) == z3.sat:
        return Shape(*(solver.model().eval(each, model_completion=True).as_long() for each in _UNKNOWNS))
    return "none" if answer == z3.unsat else "unknown"


@lru_cache(maxsize=64)
def _reachable(limits: Limits, phase: Phase) -> Any:
    """The spec's own function, path by path."""
    shape: Any = Shape._make(map(Integer, _UNKNOWNS))
    paths = all_paths(lambda: is_reachable(limits, phase, shape))
    return z3.Or(*(z3.And(*path.facts, formula(path.result)) for path in paths))
