"""One question to Z3."""

from dataclasses import dataclass
from typing import Any

import z3

from kvspec.solver.hints import Quotients, few_hints, many_hints


@dataclass(frozen=True)
class Query:
    """Can these formulas hold together?"""

    formulas: tuple[Any, ...]
    quotients: Quotients = ()

    def smtlib(self) -> str:
        solver = z3.Solver()
        solver.add(*self.formulas)
        solver.add(*many_hints(self.quotients).children())
        return f"(set-logic QF_NIA)\n{solver.sexpr()}(check-sat)\n"


def check(query: Query, seconds: float, attempt: int = 0) -> tuple[Any, Any]:
    """The answer, and the solver that gave it. Nonlinear search is luck-prone, so attempts differ."""
    # Solving for the remainders first is what makes most of these problems easy.
    strategy = z3.Tactic("qfnia") if attempt % 3 == 2 else z3.Then("simplify", "solve-eqs", "smt")
    solver = strategy.solver()
    solver.set(timeout=max(1, int(1000 * seconds)), random_seed=attempt, ctrl_c=False)
    solver.add(z3.And(*query.formulas, few_hints(query.quotients)))
    return solver.check(), solver
