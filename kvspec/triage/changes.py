"""What a change does besides breaking things: the faults that it fixes, and what it schedules differently."""

from collections.abc import Iterator
from dataclasses import replace

from kvspec.files.scenarios import load_scenario
from kvspec.profiles.catalogue import WITNESSES
from kvspec.spec.finding import AnyFinding, AnyScenario
from kvspec.subjects.backends import Target
from kvspec.subjects.comparison import first_difference
from kvspec.subjects.verdict import Examined
from kvspec.triage.attribution import faults_of
from kvspec.triage.triage import Triage

_SOUND = ("holds", "refused")


def beside_the_base(triage: Triage, scenario: AnyScenario, result: Examined[AnyFinding]) -> Examined[AnyFinding]:
    """Adds what the base makes of a scenario that breaks nothing here."""
    if triage.base is None or result.verdict not in _SOUND:
        return result
    before = Triage(triage.base).examine(scenario)
    if before.finding:
        return replace(result, gone=before.finding.fault or before.finding.key)
    if before.verdict in _SOUND and before.verdict != result.verdict:
        refuses, reason = ("the base", before.reason) if before.verdict == "refused" else ("this", result.reason)
        return replace(result, change=("refusal", f"only {refuses} refuses a config: {reason}"))
    if result.run and before.run and (found := first_difference(result.run, before.run)):
        return replace(result, change=(found.kind, f"{found.what}: {found.first}; on the base {found.second}"))
    return result


def fixed_witnesses(triage: Triage) -> Iterator[str]:
    """A short search may never meet a rare fault, so the catalogue's witnesses are put to both sides too."""
    if not isinstance(base := triage.base, Target):
        return
    for scenario in (load_scenario(WITNESSES / fault.witness) for fault in faults_of(base) if fault.witness):
        before = Triage(base).examine(scenario).finding
        if before and triage.subject.examine(scenario).verdict in _SOUND:
            yield Triage(base).located(before).fault or before.key
