"""All there is to say about one config's buckets."""

from collections import Counter
from dataclasses import dataclass, replace

from kvspec.buckets.contract import hard_limits
from kvspec.buckets.coverage import uncovered_shape
from kvspec.buckets.search.kind import BUCKETS
from kvspec.buckets.search.targets import BucketTarget, situations_of
from kvspec.buckets.spec.config import BucketConfig
from kvspec.buckets.spec.listing import Buckets
from kvspec.buckets.spec.lookup import Stretch, stretches, unused
from kvspec.buckets.spec.padding import Padding, mean_share, padding_of
from kvspec.buckets.spec.reach import outer_limits, sure_limits
from kvspec.buckets.spec.shapes import PHASES, Phase, Shape
from kvspec.search.loop import Loop
from kvspec.search.results import Report, Stats, applying
from kvspec.spec.errors import KvspecError


@dataclass(frozen=True)
class PhaseAudit:
    buckets: list[Shape]
    shapes: int
    """How many can occur."""
    gaps: list[Stretch]
    decided: bool
    """Z3 has decided coverage, and agrees with `gaps`."""
    unused: list[Shape]
    past_limits: list[str]
    padding: dict[str, Padding]

    @property
    def uncovered(self) -> int:
        return sum(gap.size for gap in self.gaps)


Audit = dict[Phase, PhaseAudit]


def judge_config(target: BucketTarget, config: BucketConfig) -> tuple[Report, Audit | None]:
    """There is no audit if the engine crashes."""
    survey = target.survey(config)
    if survey.not_started:
        raise KvspecError(f"{target.name}: {survey.not_started.verdict}: {survey.not_started.reason}")
    # A bucket that cannot occur harms no request, so here it does not fail the run.
    idle = [each for each in survey.findings.values() if each.violation.clause == "unused"]
    loop = Loop(target)
    loop.replay({key: each.scenario for key, each in survey.findings.items() if each not in idle})
    whole = audit(config, survey.warmed.buckets) if survey.warmed else None
    doubts = {
        "Z3 did not decide coverage": whole and not all(each.decided for each in whole.values()),
        "a failure did not come back in a fresh worker": loop.stats.verdicts["holds"] + loop.stats.verdicts["refused"],
    }
    found = (*loop.found, *(replace(each, excuse="it only costs warm-up time") for each in idle))
    report = Report(target.about, found, (*loop.doubts, *applying(doubts)))
    stats = Stats(Counter([report.verdict]), situations=situations_of(config, survey.warmed))
    return replace(report, stats=Stats(stats.verdicts), properties=BUCKETS.properties(target.about, stats)), whole


def audit(config: BucketConfig, buckets: Buckets) -> Audit:
    return {phase: _audit(config, phase, buckets[phase]) for phase in PHASES}


def _audit(config: BucketConfig, phase: Phase, buckets: list[Shape]) -> PhaseAudit:
    walk = stretches(sure_limits(config), phase, buckets)
    gaps, answer = [each for each in walk if not each.bucket], uncovered_shape(sure_limits(config), phase, buckets)
    return PhaseAudit(
        buckets=buckets,
        shapes=sum(each.size for each in walk),
        gaps=gaps,
        decided=answer != "unknown" and (answer == "none") == (not gaps),
        unused=unused(outer_limits(config), phase, buckets),
        past_limits=[each.message for bucket in buckets for each in hard_limits(config, phase, bucket, "warmed")],
        padding=padding_of(phase, walk),
    )


def bucket_count(audit: Audit) -> int:
    return sum(len(each.buckets) for each in audit.values())


def mean_padding(audit: Audit) -> float:
    """Prompts and decodes weigh the same, and so do the dimensions of each."""
    return sum(mean_share(each.padding.values()) for each in audit.values()) / len(audit)


def is_sound(audit: Audit) -> bool:
    return all(each.decided and not each.gaps and not each.past_limits for each in audit.values())
