"""Z3's optimiser, on functions of integers."""

from collections.abc import Callable, Iterator
from typing import Any

import z3

from kvspec.solver.paths import Path
from kvspec.solver.prover import Claim, Values, paths_of, variables_of

SECONDS_PER_PATH = 1


def nearest(is_good: Callable[[int], object], value: int, low: int, high: int) -> int | None:
    """The good number in the range that is closest to `value`. Of two, the larger."""
    number = z3.Int("number")
    cost = z3.If(number >= value, 2 * (number - value), 2 * (value - number) + 1)
    paths = paths_of(lambda number: is_good(number), {"number": number})
    best = _cheapest(paths, lambda path: z3.And(path.result, number >= low, number <= high), cost)
    return None if best is None else int(best.eval(number, model_completion=True).as_long())


def least_counterexample(claim: Claim) -> Values | None:
    """The one with the least sum. The claim must assume that none of its arguments is negative."""
    variables = variables_of(claim)
    best = _cheapest(paths_of(claim, variables), lambda path: z3.Not(path.result), z3.Sum(*variables.values()))
    if best is None:
        return None
    return {name: best.eval(each, model_completion=True).as_long() for name, each in variables.items()}


def _cheapest(paths: Iterator[Path], wanted: Callable[[Path], Any], cost: Any) -> Any:
    models = []
    for path in (path for path in paths if not path.excluded):
        optimiser = z3.Optimize()
        optimiser.set(timeout=1000 * SECONDS_PER_PATH)
        optimiser.add(*path.facts, wanted(path))
        optimiser.minimize(cost)
        if optimiser.check() == z3.sat:
            models.append(optimiser.model())
    return min(models, key=lambda model: model.eval(cost, model_completion=True).as_long(), default=None)
