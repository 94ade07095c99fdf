"""Which statements of an engine's scheduler and cache manager a search has reached."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from kvspec.engines.worker.messages import Reached
from kvspec.files.shards import Lines

Coverage = dict[str, Lines]
"""By module."""

_BOOKKEEPING = re.compile(r"logger|(^|_)(stats|metrics)($|_)|^__repr__$")
"""Names that mark logging and metrics."""


def coverage_of(reached: Reached) -> Coverage:
    coverage = {}
    for module, file in reached.files.items():
        statements = list(_statements(ast.parse(Path(file).read_bytes()), "", is_run=False))
        missed: dict[str, list[int]] = {}
        for function, lines in statements:
            if reached.lines[module].isdisjoint(lines):
                missed.setdefault(function, []).append(lines.start)
        coverage[module] = Lines(counted=len(statements), missed=missed)
    return coverage


def missed_by_all(parts: list[Coverage]) -> Coverage:
    def common(module: str, function: str, lines: list[int]) -> list[int]:
        return [line for line in lines if all(line in part[module].missed.get(function, ()) for part in parts)]

    return {
        module: Lines(
            counted=lines.counted,
            missed={name: left for name, each in lines.missed.items() if (left := common(module, name, each))},
        )
        for module, lines in parts[0].items()
        if all(module in part for part in parts)
    }


def coverage_text(coverage: Coverage) -> str:
    rows = [f"reached {share_reached(*coverage.values())}. The lines that never ran:"]
    for module, lines in coverage.items():
        rows += ["", f"{module}: reached {share_reached(lines)}"]
        rows += (f"  {function}: {', '.join(map(str, missed))}" for function, missed in lines.missed.items())
    return "\n".join([*rows, ""])


def share_reached(*files: Lines) -> str:
    counted = sum(each.counted for each in files)
    reached = counted - sum(len(lines) for each in files for lines in each.missed.values())
    return f"{reached:,} of {counted:,} ({reached / max(1, counted):.1%})"


def _statements(node: ast.AST, owner: str, is_run: bool) -> Iterator[tuple[str, range]]:
    """Those inside functions, each with the lines before its body. The rest ran when the engine was imported."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            if not _BOOKKEEPING.search(child.name):
                yield from _statements(child, f"{owner}.{child.name}".lstrip("."), not isinstance(child, ast.ClassDef))
        elif isinstance(child, ast.If) and _keeps_books(child.test):
            yield from _statements(ast.Module(child.orelse, []), owner, is_run)
        elif isinstance(child, ast.stmt):
            body = getattr(child, "body", None)
            if is_run and (body or not (_keeps_books(child) or _has_no_code(child))):
                last = body[0].lineno - 1 if body else child.end_lineno or child.lineno
                yield owner, range(child.lineno, max(child.lineno, last) + 1)
            yield from _statements(child, owner, is_run)
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from _statements(child, owner, is_run)


def _keeps_books(node: ast.AST) -> bool:
    names = (getattr(each, "id", "") or getattr(each, "attr", "") for each in ast.walk(node))
    return any(map(_BOOKKEEPING.search, names))


def _has_no_code(statement: ast.stmt) -> bool:
    """A docstring, a declaration, or the body of an abstract method."""
    match statement:
        case ast.Expr(ast.Constant()) | ast.Pass() | ast.Global() | ast.Nonlocal() | ast.AnnAssign(value=None):
            return True
        case ast.Raise(exc=ast.Name("NotImplementedError")):
            return True
    return False
