"""A profile's rules as text. A choice is a method of the sound reference or a departure, and has a docstring."""

from collections.abc import Callable, Iterator
from dataclasses import fields
from itertools import zip_longest
from typing import Any

from kvspec.profiles.variants import RULES, choices_of, name_of
from kvspec.reference.engine import Reference
from kvspec.report.docstrings import summary_of

Choice = Callable[..., object]


def rules_text(rules: Any) -> str:
    lines = []
    for rule, choices in _choices(rules).items():
        lines += [rule, *(f"    {_choice(choice)}" for choice in choices or [RULES[rule]])]
    return "\n".join(lines)


def changes(before: Any, after: Any) -> Iterator[tuple[str, Choice, Choice]]:
    old, new = _choices(before), _choices(after)
    for rule in old:
        gone = [choice for choice in old[rule] if choice not in new[rule]]
        come = [choice for choice in new[rule] if choice not in old[rule]]
        for one, other in zip_longest(gone, come):
            yield rule, one or RULES[rule], other or RULES[rule]


def changes_text(before: Any, after: Any) -> str:
    parts = [f"{rule}\n  - {_choice(old)}\n  + {_choice(new)}" for rule, old, new in changes(before, after)]
    return "\n".join(parts) or "no rule changes"


def _choices(rules: Any) -> dict[str, list[Any]]:
    """`rules` is a variant of the reference, or a dataclass with a function for each rule."""
    if isinstance(rules, Reference):
        return choices_of(rules)
    return {rule.name: [getattr(rules, rule.name)] for rule in fields(rules)}


def _choice(choice: Choice) -> str:
    return f"{name_of(choice)}: {summary_of(choice)}"
