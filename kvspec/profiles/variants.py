"""Composes a variant of the reference from mixins.

A mixin subclasses one part of the reference and overrides a method, or a few that make one decision together. Of two
that override the same method, the one that is listed first runs first, and reaches the other through `super()`.
"""

import copyreg
import re
from collections.abc import Callable
from dataclasses import fields
from functools import cache
from inspect import isfunction
from typing import Any

from kvspec.profiles.bookkeeping import BOOKKEEPING
from kvspec.reference.engine import SOUND, Reference

PARTS: dict[str, type] = {part.name: getattr(SOUND, part.name) for part in fields(SOUND)}
RULES: dict[str, Callable[..., object]] = {
    f"{name}.{method.__name__}": method
    for name, part in PARTS.items()
    for method in vars(part).values()
    if isfunction(method) and method.__doc__
}
"""The methods of the sound reference that say in a docstring what they decide."""


class Composed(type):
    """A class that is nothing but its bases. No module has it, so it is pickled as those."""


@cache
def _composed(*mixins: type) -> Any:
    return Composed(part_of(mixins[0]).__name__, mixins, {})


copyreg.pickle(Composed, lambda composed: (_composed, composed.__bases__))


def variant(*mixins: type) -> Reference:
    by_part = {name: [mixin for mixin in mixins if part_of(mixin) is part] for name, part in PARTS.items()}
    return Reference(**{name: _composed(*bases) for name, bases in by_part.items() if bases})


def mixins_of(engine: Reference) -> list[type]:
    parts = (getattr(engine, name) for name in PARTS)
    return [mixin for part in parts if isinstance(part, Composed) for mixin in part.__bases__]


def part_of(mixin: type) -> type:
    (part,) = (part for part in PARTS.values() if issubclass(mixin, part))
    return part


def choices_of(engine: Reference) -> dict[str, list[type]]:
    """For each rule, the mixins that decide it otherwise."""
    mixins, choices = mixins_of(engine), {rule: list[type]() for rule in RULES}
    for mixin in mixins:
        is_superseded = any(mixin in other.__bases__ for other in mixins)
        if mixin not in BOOKKEEPING or (mixin.__doc__ and not is_superseded):
            choices[rule_of(mixin)].append(mixin)
    return choices


def rule_of(mixin: type) -> str:
    """The first rule that a mixin overrides, itself or through the bookkeeping that it builds on."""
    (name,) = (name for name, part in PARTS.items() if issubclass(mixin, part))
    return next(rule for base in mixin.__mro__ for method in vars(base) if (rule := f"{name}.{method}") in RULES)


def name_of(mixin: Callable[..., object]) -> str:
    """`FreesAtOnce` is `frees_at_once`."""
    return re.sub(r"(?<=.)(?=[A-Z])", "_", mixin.__name__).lower()
