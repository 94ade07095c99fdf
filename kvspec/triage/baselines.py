"""Keeps a baseline true to its engine."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from kvspec.files.baselines import Baseline, Entry
from kvspec.spec.difference import AGREEMENT
from kvspec.spec.errors import KvspecError
from kvspec.spec.finding import AnyFinding
from kvspec.subjects.verdict import About, Subject
from kvspec.triage.triage import Triage


@dataclass(frozen=True)
class Replayed:
    """The entries of a baseline, by what an engine makes of them."""

    live: tuple[Entry, ...] = ()
    """These still fail, and only these excuse a finding."""
    stale: tuple[Entry, ...] = ()
    untested: tuple[Entry, ...] = ()
    """Nothing says that these are fixed: the engine cannot run them, or they are for the other of check and diff."""
    not_checked: tuple[str, ...] = ()


def replay_baseline(subject: Subject, entries: Iterable[Entry]) -> Replayed:
    live, stale, untested, not_checked = [], [], [], []
    for entry in entries:
        if entry.key.startswith(AGREEMENT) != bool(subject.about.comparison):
            untested.append(entry)
            continue
        result = Triage(subject).examine(entry.scenario)
        finding = result.finding and Triage(subject).located(result.finding)
        if result.verdict in ("unsupported", "inconclusive"):
            untested.append(entry)
            not_checked.append(f"the baseline's {entry.key}: {result.reason}")
        elif finding and finding.key == entry.key and entry.fault in ("", finding.fault):
            live.append(Entry.of(finding, entry.reason))
        else:
            stale.append(entry)
    return Replayed(tuple(live), tuple(stale), tuple(untested), tuple(not_checked))


def owned_by(about: About, baseline: Baseline, path: Path, entries: Replayed | None = None) -> Baseline:
    """The baseline with these engines recorded. Another engine would drop every entry, so it may not rewrite it."""
    key, recorded = ("compared", baseline.compared) if about.comparison else ("engine", baseline.engine)
    name = " and ".join(map(_without_places, [about.engine, *about.comparison[:1]]))
    advice = f'To move it to {name}, set "{key}": "{name}" in that file'
    if recorded and recorded != name:
        raise KvspecError(f"{path} is the baseline of {recorded}, and is left as it is. {advice}")
    if not recorded and entries and entries.stale and not entries.live:
        raise KvspecError(f"{path} names no engine and none of its entries reproduces, so it is left alone. {advice}")
    return replace(baseline, compared=name) if about.comparison else replace(baseline, engine=name)


def _without_places(engine: str) -> str:
    """Where a checkout or a Python is differs from machine to machine."""
    name, *options = (part.strip() for part in engine.split(","))
    return ",".join([name, *sorted(each for each in options if each.startswith(("scheduler=", "connector=", "vllm=")))])


def updated(baseline: Baseline, entries: Replayed, findings: Iterable[AnyFinding]) -> Baseline:
    kept = [*entries.live, *entries.untested]
    # An entry whose scenario has stopped failing passes its reason on to a new witness of its fault.
    reasons = {entry.fault or (entry.key, entry.needs): entry.reason for entry in entries.stale}
    added: list[Entry] = []
    for finding in findings:
        if not any(entry.covers(finding) for entry in added):
            added.append(Entry.of(finding, reasons.get(finding.fault or (finding.key, finding.needs), "")))
    return replace(baseline, entries=(*kept, *added))
