"""The ways in which two engines can differ."""

from collections.abc import Iterable

from kvspec.spec.errors import KvspecError

AGREEMENT = "agreement"
"""The property that `diff` checks."""

KINDS = {
    "refusal": "One refuses the config.",
    "layout": "They derive different cache groups, pools or limits from the config.",
    "timing": "One issues a step where the other takes in a result or is idle.",
    "preemption": "A step preempts different requests.",
    "admission": "A step admits different requests.",
    "prefix-hit": "An admitted request starts at a different position.",
    "token-count": "A request gets different tokens or drafts in a step.",
    "transfer": "A step starts different loads or sends.",
    "encoder": "A step encodes different media, or drops different outputs.",
    "blocks": "Requests hold or share different blocks, whatever their numbers.",
    "zeroing": "A step has different blocks zeroed.",
    "reset": "One empties its prefix cache where the other declines.",
    "ending": "A request ends differently.",
    "output": "A client gets different tokens.",
    "buckets": "They warm different buckets.",
    "lookup": "From the same buckets, they give a shape different ones.",
    "verdict": "Only one breaks the contract, or each breaks it differently.",
}
"""Causes come before their effects: where several apply at once, the first is reported."""


def parse_kinds(names: Iterable[str]) -> frozenset[str]:
    kinds = frozenset(name.strip() for each in names for name in each.split(",")) - {""}
    if unknown := kinds.difference(KINDS):
        raise KvspecError(f"unknown kind of difference {min(unknown)!r}; the kinds are {', '.join(KINDS)}")
    return kinds
