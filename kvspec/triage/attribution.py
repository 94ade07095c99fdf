"""Finds the catalogued fault behind a failure. A key alone says nothing: many faults share one."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache

from kvspec.contract.judge import PROPERTIES
from kvspec.files.scenarios import load_scenario
from kvspec.harness.player import run_scenario
from kvspec.profiles import PROFILES, departures, engine_of, nearest_first
from kvspec.profiles.catalogue import WITNESSES, Fault, fault_called, fault_of, faults, involves
from kvspec.spec.finding import AnyScenario, Finding, Violation
from kvspec.spec.trace import NotStarted
from kvspec.subjects.backends import InProcess, Target
from kvspec.subjects.verdict import Result, examine
from kvspec.triage.localisation import Suspects


def same_failure(one: Violation, other: Violation) -> bool:
    """The function that raised is left out, since a profile or a refactoring gives it another name."""

    def kind(violation: Violation) -> tuple[str, str, str]:
        return violation.property, violation.clause, violation.subject.partition("@")[0]

    return kind(one) == kind(other)


def by_profile(failure: Finding, target: Target) -> Finding:
    """A profile must fail in the same way at the same step, and putting back one of its rules must mend that."""
    if not (profile := _profile_that_has(failure, target)):
        return failure
    return replace(failure, is_modelled=True, fault=_mended(failure, profile, _suspects(profile, failure.key), target))


def by_lines(finding: Finding, suspects: Suspects, target: Target) -> Fault | None:
    """For a fault that no profile of this engine has. The finding must be reduced, so that it needs what it has.

    It must run the fault's line and need what the fault needs, and the fault's own witness must fail here too.
    """
    profile = PROFILES.get(target.profile)
    is_followed = profile and not isinstance(run_scenario(profile, finding.scenario), NotStarted)
    fitting = {}
    for fault in faults_of(target):
        # Where the profile follows its release, it has had the last word on the faults that it has.
        if (fault.departures and is_followed) or not finding.key.startswith(fault.keys) or not fault.witness:
            continue
        ran = [place for place in fault.places(target.code.root) if place in suspects.ran]
        if ran and involves(finding, fault.needs):
            shown = target.examine(witness := load_scenario(WITNESSES / fault.witness)).finding
            is_shown = shown and shown.key.startswith(fault.keys) and (fault.needs or shown.needs <= finding.needs)
            # A real connector loads only what it has, so a witness's script of loads may come to nothing on it.
            if is_shown or (fault.needs and witness.config.connector != "none" and ",connector=" in target.name):
                fitting[fault] = ran
    if len(fitting) < 2:
        return next(iter(fitting), None)
    scores = {fault: max(map(suspects.scores.__getitem__, ran)) for fault, ran in fitting.items()}
    first, second, *_ = sorted(scores, key=scores.__getitem__, reverse=True)
    return first if scores[first] > scores[second] else None


def faults_of(target: Target) -> list[Fault]:
    """Those that it may have: its own engine's, and those that its vLLM has not fixed."""
    of_vllm = [each for each in faults() if each.engine == "vllm" and _profiles_for(target)]
    own = [each for each in faults() if each.engine == target.family != "vllm"]
    listed = own + [each for each in of_vllm if not each.is_fixed_by(target.release)]
    return [each for each in listed if any(map(each.breaks, PROPERTIES))]


@dataclass(frozen=True)
class StandIn:
    """A profile in the place of a real engine, for shrinking one known fault. It is ten times as fast."""

    profile: str
    cures: set[str]
    failure: Finding
    target: Target

    @staticmethod
    def of(failure: Finding, target: Target) -> "StandIn | None":
        fault = None if failure.lines else fault_called(failure.fault)
        if not fault or not (profile := _profile_that_has(failure, target)):
            return None
        return StandIn(profile, set(fault.departures).intersection(departures(profile)), failure, target)

    def examine(self, scenario: AnyScenario) -> Result:
        result = replace(self.target, backend=_backend(self.profile)).examine(scenario)
        if not result.finding or not same_failure(result.finding.violation, self.failure.violation):
            return result
        finding = replace(result.finding, violation=self.failure.violation, is_modelled=True)
        fault = _mended(finding, self.profile, self.cures, self.target)
        return replace(result, finding=replace(finding, fault=fault))


def _profile_that_has(failure: Finding, target: Target) -> str:
    def fails_on(profile: str) -> bool:
        return _fails_there(failure, examine(_backend(profile), failure.scenario, target.waivers))

    return next(filter(fails_on, _profiles_for(target)), "")


def _profiles_for(target: Target) -> list[str]:
    """A plugin, a subclass or a release with no profile may have inherited the fault of any."""
    if target.profile in PROFILES:
        return [target.profile]
    name = f"vllm-{target.release}" if target.release else max(PROFILES)
    return nearest_first(name) if target.family.startswith("vllm") else []


def _mended(failure: Finding, profile: str, suspects: Collection[str], target: Target) -> str:
    results = {each: examine(_backend(profile, each), failure.scenario, target.waivers) for each in suspects}
    changed = {name: each for name, each in results.items() if each.verdict != "unsupported"}
    # Where a second fault follows in the same scenario, mending the first only puts the failure off.
    put_off = [name for name, each in changed.items() if not _fails_there(failure, each)]
    gone = [name for name in put_off if not _fails_alike(failure, results[name])]
    fault = fault_of(gone or put_off, failure.key, failure, target.release)
    return fault.name if fault else ""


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
    """Gaps need not stop it, since it counts only where it fails just as the engine did."""
    return InProcess(engine_of(profile, without, has_gaps=False))
