"""Does every constant and comparison in a proved function matter to some proof? Usage: mutants.py

Each constant is moved by one in either direction, each comparison is made strict, lax or opposite, and
`min` and `max` are swapped. The functions are those of the spec and the sound reference that a theorem runs.
"""

import ast
import copy
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType

from kvspec.reference import limits
from kvspec.registry.theorems import THEOREMS
from kvspec.solver.edits import rewritten, source_of
from kvspec.solver.prover import prove
from kvspec.solver.theorem import Theorem
from kvspec.spec import arithmetic, chunks, layout

SECONDS = 20
SWAPS = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq}

EQUIVALENT = {
    "threshold: return -1 if": "any threshold of 0 or less is off",
}
"""Part of a mutant's changed line, and why it changes nothing."""


def candidates() -> dict[CodeType, FunctionType]:
    modules = (arithmetic, chunks, layout, limits)
    owners = (*modules, layout.GroupLayout, layout.Layout, limits.Limits)
    values = (getattr(value, "fget", value) for owner in owners for value in vars(owner).values())
    functions = (value for value in values if isinstance(value, FunctionType) and not value.__name__.startswith("__"))
    files = {module.__file__ for module in modules}
    return {function.__code__: function for function in functions if function.__code__.co_filename in files}


def users() -> dict[FunctionType, list[Theorem]]:
    """For each function, the theorems that run it, quickest first."""
    known, found, seconds = candidates(), {}, {}
    for theorem in THEOREMS.values():
        called = set()
        sys.setprofile(lambda frame, event, argument, called=called: called.add(frame.f_code))
        proof = prove(theorem.claim, 10 * SECONDS)
        sys.setprofile(None)
        assert proof.verdict == "proved", theorem.name
        seconds[theorem] = proof.seconds
        for code in called & known.keys():
            found.setdefault(known[code], []).append(theorem)
    return {function: sorted(theorems, key=seconds.get) for function, theorems in found.items()}


def changes(node: ast.AST) -> Iterator[Callable[[ast.AST], None]]:
    if isinstance(node, ast.Constant) and isinstance(node.value, bool):
        yield lambda twin: setattr(twin, "value", not twin.value)
    elif isinstance(node, ast.Constant) and isinstance(node.value, int):
        yield lambda twin: setattr(twin, "value", twin.value + 1)
        yield lambda twin: setattr(twin, "value", twin.value - 1)
    elif isinstance(node, ast.Compare):
        for index, operator in enumerate(node.ops):
            if swap := SWAPS.get(type(operator)):
                yield lambda twin, index=index, swap=swap: twin.ops.__setitem__(index, swap())
    elif isinstance(node, ast.Name) and node.id in ("min", "max"):
        yield lambda twin: setattr(twin, "id", "max" if twin.id == "min" else "min")


def mutants(function: FunctionType) -> Iterator[tuple[str, ast.AST]]:
    original = source_of(function)
    lines = ast.unparse(original).splitlines()
    for index, node in enumerate(ast.walk(original)):
        for change in changes(node):
            mutant = copy.deepcopy(original)
            change(list(ast.walk(mutant))[index])
            changed = next(line for line in ast.unparse(mutant).splitlines() if line not in lines)
            yield f"{function.__name__}: {changed.strip()}", mutant


def fate(theorems: list[Theorem]) -> str:
    undecided = False
    for theorem in theorems:
        try:
            verdict = prove(theorem.claim, SECONDS).verdict
        except (IndexError, KeyError, TypeError):
            return "broken"
        if verdict in ("refuted", "vacuous"):
            return "broken"
        undecided |= verdict == "unknown"
    return "undecided" if undecided else "survived"


if __name__ == "__main__":
    counts = dict.fromkeys(("broken", "equivalent", "survived", "undecided"), 0)
    for function, theorems in users().items():
        for name, mutant in mutants(function):
            with rewritten(function, mutant):
                outcome = "equivalent" if any(part in name for part in EQUIVALENT) else fate(theorems)
            counts[outcome] += 1
            if outcome != "broken":
                print(f"{outcome}: {name}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    sys.exit(bool(counts["survived"] or counts["undecided"]))
