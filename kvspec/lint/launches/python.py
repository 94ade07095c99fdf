"""Launches in Python, and the values that a log prints as Python. Only literals and plain arithmetic are worked out."""

import ast
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from kvspec.lint.launches.shell import unset

_ENGINE_CLASSES = ("LLM", "EngineArgs", "AsyncEngineArgs")
_LARGEST = 2**64
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Div: operator.truediv,
    ast.Pow: lambda base, power: base ** min(power, 65),
    ast.LShift: lambda value, places: value << min(places, 65),
}


class Evaluator:
    """What it cannot work out becomes `${name}`, like a variable of the shell that is not set."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.environment = dict(environment)
        self.names: dict[str, Any] = {}
        self.assigned: dict[str, str] = {}
        """What the program puts in its environment."""

    def calls(self, node: ast.AST, is_conditional: bool = False) -> Iterator[dict[str, Any]]:
        """The keywords of each engine that the program makes, with the names as they stand at that place."""
        is_conditional |= isinstance(node, ast.If) and "__name__" not in ast.unparse(node.test)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            self.names |= {each.arg: unset(each.arg) for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        if isinstance(node, ast.For) and isinstance(node.target, ast.Name):
            self.names.pop(node.target.id, None)
        for child in ast.iter_child_nodes(node):
            yield from self.calls(child, is_conditional)
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in _ENGINE_CLASSES:
            yield dict(zip(("model",), map(self.value, node.args), strict=False)) | self._keywords(node)
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
            is_plain = not is_conditional and not isinstance(node, ast.AugAssign)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self._assign(target, self.value(node.value) if is_plain else unset(ast.unparse(target)))
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "update":
            self.names.pop(ast.unparse(node.func.value), None)

    def value(self, node: ast.expr) -> Any:
        with suppress(ValueError, TypeError, ArithmeticError, KeyError):
            return self._value(node)
        # The expression itself may hold a secret.
        return unset(ast.unparse(node).partition("(")[0].partition("[")[0] or "an expression")

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.names[name] = value
            case ast.Subscript(ast.Attribute(attr="environ"), ast.Constant(str(key))):
                self.environment[key] = self.assigned[key] = str(value)
            case ast.Subscript(ast.Name(name), ast.Constant(key)) if isinstance(self.names.get(name), dict):
                self.names[name] = self.names[name] | {key: value}

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return self.names[name]
            case ast.List(items) | ast.Tuple(items):
                return list(map(self.value, items))
            case ast.Dict(keys, values):
                return self._merged([key and self.value(key) for key in keys], values)
            case ast.BinOp(left, kind, right):
                numbers = self._value(left), self._value(right)
                if not all(isinstance(each, int | float) and abs(each) < _LARGEST for each in numbers):
                    raise ValueError
                return _OPERATORS[type(kind)](*numbers)
            case ast.Call(ast.Name("int"), [number]):
                number = self.value(number)
                return number if str(number).startswith("${") else int(number)
            case ast.Call(function, [ast.Constant(str(name)), *default]) if _reads_environment(function):
                return self.environment.get(name, self.value(default[0]) if default else unset(name))
            case ast.Subscript(ast.Attribute(attr="environ"), ast.Constant(str(name))):
                return self.environment.get(name, unset(name))
            case ast.Call(function, []) if ast.unparse(function).endswith(("dict", "Config", "Namespace")):
                return self._keywords(node)
        return ast.literal_eval(node)

    def _keywords(self, call: ast.Call) -> dict[str, Any]:
        return self._merged([each.arg for each in call.keywords], [each.value for each in call.keywords])

    def _merged(self, keys: list[Any], nodes: list[ast.expr]) -> dict[str, Any]:
        """A key of None stands for `**`. If what it spreads is not known, that is its own key."""
        merged: dict[str, Any] = {}
        for key, value in zip(keys, map(self.value, nodes), strict=True):
            merged |= {key: value} if key is not None else value if isinstance(value, dict) else {str(value): value}
        return merged


def _reads_environment(function: ast.expr) -> bool:
    return ast.unparse(function).endswith(("environ.get", "getenv"))
