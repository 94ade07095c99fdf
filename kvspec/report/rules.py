"""A profile's rule choices as text. A choice is a function: its name and its docstring say what it does."""

from collections.abc import Callable, Iterator
from dataclasses import fields

from kvspec.buckets.reference.rules import BucketRules
from kvspec.reference.rules import Rules
from kvspec.report.docstrings import summary_of

Choice = Callable[..., object]


def rules_text(rules: Rules | BucketRules) -> str:
    return "\n".join(f"{rule.name}\n    {_choice(getattr(rules, rule.name))}" for rule in fields(rules))


def changes(before: Rules | BucketRules, after: Rules | BucketRules) -> Iterator[tuple[str, Choice, Choice]]:
    choices = ((rule.name, getattr(before, rule.name), getattr(after, rule.name)) for rule in fields(before))
    return ((rule, old, new) for rule, old, new in choices if old != new)


def changes_text(before: Rules | BucketRules, after: Rules | BucketRules) -> str:
    parts = [f"{rule}\n  - {_choice(old)}\n  + {_choice(new)}" for rule, old, new in changes(before, after)]
    return "\n".join(parts) or "no rule changes"


def _choice(function: Choice) -> str:
    return f"{function.__name__}: {summary_of(function)}"
