"""A profile's rule choices as text. A choice is a function: its name and its docstring say what it does."""

from collections.abc import Callable
from dataclasses import fields
from inspect import getdoc

from kvspec.reference.buckets.rules import BucketRules
from kvspec.reference.rules import Rules


def rules_text(rules: Rules | BucketRules) -> str:
    return "\n".join(f"{rule.name}\n    {_choice(getattr(rules, rule.name))}" for rule in fields(rules))


def changes_text(before: Rules | BucketRules, after: Rules | BucketRules) -> str:
    choices = ((rule.name, getattr(before, rule.name), getattr(after, rule.name)) for rule in fields(before))
    changes = [f"{rule}\n  - {_choice(old)}\n  + {_choice(new)}" for rule, old, new in choices if old != new]
    return "\n".join(changes) or "no rule changes"


def _choice(function: Callable[..., object]) -> str:
    sentence = (getdoc(function) or "").partition("\n\n")[0]
    return f"{function.__name__}: {' '.join(sentence.split())}"
