"""`kvspec profiles`."""

from kvspec.buckets.reference.profiles import BUCKET_RULE_SETS
from kvspec.profiles import RULE_SETS, profile
from kvspec.report.rules import changes_text, rules_text
from kvspec.spec.errors import KvspecError


def show_profiles(names: list[str]) -> None:
    names = [name.removeprefix("reference@") for name in names]
    rules = [BUCKET_RULE_SETS.get(name) or profile(name) for name in names]
    if len(set(map(type, rules))) > 1:
        raise KvspecError("a profile of buckets and one of a scheduler have no rule in common")
    if len(rules) > 2:
        raise KvspecError("name one profile, or two to compare")
    if not rules:
        print(*RULE_SETS, *BUCKET_RULE_SETS, sep="\n")
    else:
        print(rules_text(*rules) if len(rules) == 1 else changes_text(*rules))
