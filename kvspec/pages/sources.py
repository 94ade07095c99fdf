"""Finds the code that a page quotes."""

import ast
import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from pkgutil import iter_modules
from textwrap import dedent
from typing import Any

from kvspec import contract
from kvspec.registry.rules import OTHER_SPECS
from kvspec.report.docstrings import summary_of
from kvspec.spec.difference import AGREEMENT
from kvspec.subjects.comparison import first_difference, outcome_difference


@dataclass(frozen=True)
class Code:
    module: str
    name: str
    sentence: str
    text: str


def code_of(function: Callable[..., Any]) -> Code:
    text = dedent(inspect.getsource(function)).strip()
    return Code(function.__module__, function.__name__, summary_of(function), text)


def checks_of(name: str) -> Iterator[Code]:
    """The functions of the contract that can report the property as broken."""
    if name == AGREEMENT:
        yield from map(code_of, (first_difference, outcome_difference))
    for module in (
        *(each.name for each in iter_modules(contract.__path__, "kvspec.contract.")),
        *(spec.checks for spec in OTHER_SPECS),
    ):
        source = inspect.getsource(import_module(module))
        for function in ast.walk(ast.parse(source)):
            if isinstance(function, ast.FunctionDef) and name in map(_reported, ast.walk(function)):
                text = dedent(ast.get_source_segment(source, function, padded=True) or "")
                yield Code(module, function.name, "", text)


def _reported(node: ast.AST) -> str | None:
    match node:
        case ast.Call(ast.Name("Violation"), [ast.Constant(str(name)), *_]):
            return name
    return None


def rules_by_heading(rules: object, heading: str) -> dict[str, dict[str, Code]]:
    """The comments between the fields are the headings. `heading` is for the fields before the first."""
    sections: dict[str, dict[str, Code]] = {}
    for comment, field in re.findall(r"^    (?:# (.+)|(\w+): Callable)", inspect.getsource(type(rules)), re.MULTILINE):
        heading = comment or heading
        if field:
            sections.setdefault(heading, {})[field] = code_of(getattr(rules, field))
    return sections
