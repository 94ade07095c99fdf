"""Runs code with one function's source changed, to show that a proof depends on that function."""

import ast
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from textwrap import dedent
from types import CodeType
from typing import Any


def source_of(function: Callable[..., Any]) -> ast.FunctionDef:
    definition = ast.parse(dedent(inspect.getsource(function))).body[0]
    assert isinstance(definition, ast.FunctionDef)
    return definition


@contextmanager
def rewritten(function: Callable[..., Any], definition: ast.AST) -> Iterator[None]:
    """The code is swapped inside the function object, so every caller sees it, however it was imported."""
    module = compile(ast.unparse(definition), inspect.getfile(function), "exec")
    original = function.__code__
    function.__code__ = next(
        each for each in module.co_consts if isinstance(each, CodeType) and each.co_name == original.co_name
    )
    try:
        yield
    finally:
        function.__code__ = original


@dataclass(frozen=True)
class Edit:
    """A broken twin of a function: `old` becomes `new` in its body."""

    function: Callable[..., Any]
    old: str
    new: str

    @contextmanager
    def applied(self) -> Iterator[None]:
        source = ast.unparse(source_of(self.function))
        if source.count(self.old) != 1:
            raise ValueError(f"{self.old!r} does not occur exactly once in {self.function.__name__}")
        with rewritten(self.function, ast.parse(source.replace(self.old, self.new))):
            yield

    def __str__(self) -> str:
        return f"`{self.new}` for `{self.old}` in {self.function.__name__}"
