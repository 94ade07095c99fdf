"""Chooses the shapes that show each kind of fault in a list of buckets, and judges an engine's answers on them."""

from collections.abc import Iterable, Iterator

from kvspec.buckets import contract
from kvspec.buckets.spec.config import BucketConfig
from kvspec.buckets.spec.engine import Answers, Lookup, Warmed
from kvspec.buckets.spec.lookup import Stretch, is_asked_for, stretches, unused
from kvspec.buckets.spec.reach import outer_limits, sure_limits
from kvspec.buckets.spec.scenario import Probe
from kvspec.buckets.spec.shapes import PHASES, Phase, Shape, kind_of
from kvspec.spec.finding import Violation

SPOT_CHECKS = 16
"""Of the engine's own lookup, for each phase. Everything else is decided on the whole list."""


def lookups_of(probes: Iterable[Probe]) -> list[Lookup]:
    return list(dict.fromkeys((probe.phase, probe.shape) for probe in probes if probe.check != "bucket"))


def telling_probes(config: BucketConfig, warmed: Warmed) -> list[Probe]:
    probes: list[Probe] = []
    for phase in PHASES:
        walk = stretches(sure_limits(config), phase, warmed.buckets[phase])
        covered = [stretch for stretch in walk if stretch.bucket]
        for shape in _ends_of_gaps(config, phase, warmed.buckets[phase], walk):
            probes += [Probe("coverage", phase, shape), Probe("fallback", phase, shape)]
        spots = [*covered[:: 1 + len(covered) // SPOT_CHECKS], *covered[-1:]]
        probes += [Probe("coverage", phase, stretch.last) for stretch in spots]
        probes += [Probe("padding", phase, shape) for shape in _overpadded(config, phase, warmed, covered)]
        probes += [Probe("bucket", phase, bucket) for bucket in _infeasible(config, phase, warmed.buckets[phase])]
    return probes


def _ends_of_gaps(config: BucketConfig, phase: Phase, buckets: list[Shape], walk: tuple[Stretch, ...]) -> list[Shape]:
    top = contract.top_of(buckets)
    gaps: dict[tuple[str, str], list[Shape]] = {}
    for shape in (end for stretch in walk if not stretch.bucket for end in (stretch.first, stretch.last)):
        gaps.setdefault((kind_of(phase, shape), contract.gap_of(config, phase, top, shape)), []).append(shape)
    return [shape for shapes in gaps.values() for shape in (shapes[0], shapes[-1])]


def _overpadded(config: BucketConfig, phase: Phase, warmed: Warmed, covered: list[Stretch]) -> list[Shape]:
    first: dict[str, Shape] = {}
    for shape, _, bucket in covered if warmed.ranges else ():
        for violation in contract.padding(config, phase, warmed, shape, bucket or shape):
            first.setdefault(violation.subject, shape)
    return list(first.values())


def _infeasible(config: BucketConfig, phase: Phase, buckets: list[Shape]) -> list[Shape]:
    idle = set(unused(outer_limits(config), phase, buckets))
    first: dict[str, Shape] = {}
    for bucket in buckets:
        if violation := next(contract.hard_limits(config, phase, bucket, "warmed"), None):
            first.setdefault(violation.clause, bucket)
        elif bucket in idle:
            first.setdefault(kind_of(phase, bucket), bucket)
    return list(first.values())


def violations(config: BucketConfig, answers: Answers, probe: Probe) -> Iterator[Violation]:
    phase, shape, buckets = probe.phase, probe.shape, answers.warmed.buckets[probe.phase]
    if probe.check == "bucket":
        if shape in buckets:
            yield from contract.hard_limits(config, phase, shape, "warmed")
            if shape in unused(outer_limits(config), phase, buckets):
                yield contract.never_used(phase, shape)
        return
    if not is_asked_for(sure_limits(config), phase, buckets, shape):
        return
    found = answers.found[phase, shape]
    if probe.check == "coverage":
        yield from contract.coverage(config, phase, buckets, shape, found)
    elif probe.check == "fallback" and found not in buckets:
        yield from contract.hard_limits(config, phase, found, "fallback")
    elif probe.check == "padding" and found in buckets:
        yield from contract.padding(config, phase, answers.warmed, shape, found)
