"""Finds the catalogued fault behind a failure, by putting the rules of a release's profile back one at a time."""

from dataclasses import replace
from functools import cache

from kvspec.profiles import PROFILES, departures, engine_of, nearest_first
from kvspec.profiles.catalogue import fault_of, faults
from kvspec.spec.finding import Finding, Violation
from kvspec.subjects.backends import InProcess, Target
from kvspec.subjects.verdict import Result, examine


def same_failure(one: Violation, other: Violation) -> bool:
    """The function that raised is left out, since a profile or a refactoring gives it another name."""

    def kind(violation: Violation) -> tuple[str, str, str]:
        return violation.property, violation.clause, violation.subject.partition("@")[0]

    return kind(one) == kind(other)


def attributed(failure: Finding, target: Target) -> Finding:
    """A key alone says nothing: a profile must fail in the same way at the same step, and one rule must mend it."""
    for name in _profiles_for(target):
        if _fails_there(failure, examine(_backend(name), failure.scenario, target.waivers)):
            return replace(failure, is_modelled=True, fault=_fault(failure, name, target))
    return failure


def _profiles_for(target: Target) -> list[str]:
    """A plugin, a subclass or a release with no profile may have inherited the fault of any."""
    if target.profile in PROFILES:
        return [target.profile]
    return nearest_first(target.profile or max(PROFILES)) if target.name.startswith("vllm") else []


def _fault(failure: Finding, profile: str, target: Target) -> str:
    results = {
        departure: examine(_backend(profile, departure), failure.scenario, target.waivers)
        for departure in _suspects(profile, failure.key)
    }
    changed = {name: each for name, each in results.items() if each.verdict != "unsupported"}
    # Where a second fault follows in the same scenario, mending the first only puts the failure off.
    put_off = [name for name, each in changed.items() if not _fails_there(failure, each)]
    gone = [name for name in put_off if not _fails_alike(failure, results[name])]
    fault = fault_of(gone or put_off, failure.key, failure, profile.removeprefix("vllm-"))
    return fault.id if fault else ""


def _fails_alike(failure: Finding, result: Result) -> bool:
    return result.finding is not None and same_failure(failure.violation, result.finding.violation)


def _fails_there(failure: Finding, result: Result) -> bool:
    steps = len(result.finding.run.trace) if result.finding else 0
    return _fails_alike(failure, result) and steps == len(failure.run.trace)


@cache
def _suspects(profile: str, key: str) -> list[str]:
    named = {each for fault in faults() if key.startswith(fault.keys) for each in fault.departures}
    return [each for each in departures(profile) if each in named]


@cache
def _backend(profile: str, *without: str) -> InProcess:
    return InProcess(engine_of(profile, without))
