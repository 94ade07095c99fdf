"""An engine with buckets, under the contract."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

from kvspec.buckets.coverage import uncovered_shape
from kvspec.buckets.finding import BucketFinding
from kvspec.buckets.gaudi.client import BucketWorker
from kvspec.buckets.reference.engine import BucketReference
from kvspec.buckets.reference.profiles import bucket_profile
from kvspec.buckets.search.configs import Draw
from kvspec.buckets.search.probes import lookups_of, telling_probes, violations
from kvspec.buckets.search.witness import witness
from kvspec.buckets.spec.config import PROMPTS_VARIABLE, STRATEGIES, BucketConfig, Strategy
from kvspec.buckets.spec.engine import Answers, Ask, BucketOutcome, Lookup, Warmed, ask
from kvspec.buckets.spec.lookup import stretches
from kvspec.buckets.spec.reach import is_reachable, sure_limits
from kvspec.buckets.spec.scenario import BucketScenario, Probe
from kvspec.buckets.spec.shapes import PHASES
from kvspec.contract.liveness import no_crash
from kvspec.engines.names import parse_engine
from kvspec.spec.config import MAX_BLOCKS
from kvspec.spec.errors import KvspecError
from kvspec.spec.finding import AnyScenario, Violation
from kvspec.spec.sizes import ANY_SIZE, Sizes
from kvspec.spec.trace import Crashed, NotStarted
from kvspec.subjects.verdict import About, Examined

BucketResult = Examined[BucketFinding]

PADDING_LIMITS = "padding-limits"
"""The situation of a config whose ranges limit padding."""

_REJECTIONS = ("AssertionError@", "RuntimeError@", "ValueError@")


@dataclass(frozen=True)
class Survey:
    """All that is wrong with one config."""

    findings: dict[str, BucketFinding] = field(default_factory=dict)
    """One for each key."""
    not_started: NotStarted | None = None
    warmed: Warmed | None = None

    def result(self, drawn: Draw | None = None) -> BucketResult:
        if self.not_started:
            return BucketResult(self.not_started.verdict, self.not_started.reason)
        found = tuple(replace(each, drawn=drawn) for each in self.findings.values())
        return BucketResult("violated", finding=found[0], further=found[1:]) if found else BucketResult("holds")


class BucketSubject(ABC):
    """One engine under the contract, or two that should agree."""

    sizes: Sizes = ANY_SIZE

    @abstractmethod
    def outcome(self, config: BucketConfig, lookups: list[Lookup]) -> BucketOutcome: ...

    @abstractmethod
    def judge(self, config: BucketConfig, probes: list[Probe]) -> Survey: ...

    def clone(self) -> Self:
        return self

    def survey(self, config: BucketConfig) -> Survey:
        outcome = self.outcome(config, [])
        return self.judge(config, telling_probes(config, outcome.warmed) if isinstance(outcome, Answers) else [])

    def probe(self, scenario: BucketScenario) -> BucketResult:
        return replace(self.judge(scenario.config, list(scenario.probes)).result(), further=())

    def examine(self, scenario: AnyScenario) -> BucketResult:
        """A drawn config is checked whole, and a saved scenario for its probes alone."""
        if isinstance(scenario, BucketScenario):
            return self.probe(scenario)
        if not isinstance(scenario, Draw):
            return BucketResult("unsupported", "the scenario is about scheduling, and this engine has only buckets")
        survey = self.survey(config := scenario.config)
        if survey.not_started:
            return survey.result()
        result = replace(survey.result(scenario), situations=situations_of(config, survey.warmed))
        needs_proof = scenario.needs_proof and not survey.findings
        doubt = coverage_doubt(config, survey.warmed) if survey.warmed and needs_proof else ""
        return replace(result, verdict="inconclusive", reason=doubt) if doubt else result


def situations_of(config: BucketConfig, warmed: Warmed | None) -> Counter[str]:
    return Counter([*config.features, *config.situations, *([PADDING_LIMITS] if warmed and warmed.ranges else [])])


def coverage_doubt(config: BucketConfig, warmed: Warmed) -> str:
    """A gap is shown by a shape. That there is none is for Z3 to prove."""
    for phase in PHASES:
        limits, buckets = sure_limits(config), warmed.buckets[phase]
        seems_covered = all(stretch.bucket for stretch in stretches(limits, phase, buckets))
        if seems_covered and uncovered_shape(limits, phase, buckets) != "none":
            return f"Z3 did not confirm the coverage of {phase} shapes"
    return ""


@dataclass(frozen=True)
class BucketTarget(BucketSubject):
    ask: Ask
    description: str
    default_strategy: Strategy = "exponential"
    start_afresh: Callable[[], None] = lambda: None
    name: str = ""
    waivers: Mapping[str, str] = field(default_factory=dict)

    @property
    def about(self) -> About:
        return About(self.name, self.description, waivers=self.waivers)

    @cached_property
    def lacking(self) -> dict[str, str]:
        controls: dict[str, BucketConfig] = {name: BucketConfig(name) for name in STRATEGIES}
        controls["bucket-file"] = BucketConfig(bucket_file="(1, 128, 0)\n(1, 1, 2)")
        outcomes = ((name, self.ask(config, [])) for name, config in controls.items())
        return {name: each.reason for name, each in outcomes if isinstance(each, NotStarted)}

    def restart(self) -> None:
        self.start_afresh()

    def outcome(self, config: BucketConfig, lookups: list[Lookup]) -> BucketOutcome:
        """Rejecting the user's own ranges is a refusal. The pool's size is no excuse: users learn it only later."""
        outcome = self.ask(config, lookups)
        chosen_by_user = config.bucket_file or config.variables.keys() - {PROMPTS_VARIABLE}
        if isinstance(outcome, Crashed) and chosen_by_user and outcome.site.startswith(_REJECTIONS):
            roomy = min(MAX_BLOCKS, max(config.pool_blocks, 4096, *config.variables.values()))
            if isinstance(self.ask(replace(config, pool_blocks=roomy), []), Crashed):
                return NotStarted("refused", outcome.detail)
        return outcome

    def probe(self, scenario: BucketScenario) -> BucketResult:
        """A shape counts only if the reference scheduler can produce it."""
        for phase, shape in lookups_of(scenario.probes):
            if not is_reachable(sure_limits(scenario.config), phase, shape):
                return BucketResult("inconclusive", f"no scenario is known to produce the {phase} shape {shape}")
        result = super().probe(scenario)
        return _with_witness(result.finding) if result.finding else result

    def judge(self, config: BucketConfig, probes: list[Probe]) -> Survey:
        outcome = self.outcome(config, lookups_of(probes))
        if isinstance(outcome, NotStarted):
            return Survey(not_started=outcome)
        if isinstance(outcome, Crashed):
            to_blame = (probe for probe in probes if isinstance(self.ask(config, lookups_of([probe])), Crashed))
            finding = BucketFinding(next(no_crash(outcome)), BucketScenario(config, tuple(to_blame)[:1]))
            return Survey({finding.key: finding})
        findings: dict[str, BucketFinding] = {}
        for probe in probes:
            if violation := next(filter(self._is_enforced, violations(config, outcome, probe)), None):
                finding = BucketFinding(violation, BucketScenario(config, (probe,)))
                findings.setdefault(finding.key, finding)
        return Survey(findings, warmed=outcome.warmed)

    def _is_enforced(self, violation: Violation) -> bool:
        return self.waivers.keys().isdisjoint((violation.property, f"{violation.property}:{violation.clause}"))


def _with_witness(finding: BucketFinding) -> BucketResult:
    for phase, shape in lookups_of(finding.scenario.probes):
        if (shown := witness(finding.scenario.config, phase, shape)) == "failed":
            return BucketResult("inconclusive", f"the reference scheduler did not produce the {phase} shape {shape}")
        finding = replace(finding, witness=None if isinstance(shown, str) else shown)
    return BucketResult("violated", finding=finding)


def reference_buckets(name: str) -> BucketTarget:
    description = "the sound reference's buckets" if name == "buckets" else f"the reference under the profile {name}"
    target = BucketTarget(partial(ask, BucketReference(bucket_profile(name))), description)
    return replace(target, default_strategy=next(each for each in STRATEGIES if each not in target.lacking))


@contextmanager
def open_buckets(text: str, waivers: Mapping[str, str] | None = None) -> Iterator[BucketTarget]:
    engine = parse_engine(text)
    if text != "reference" and not engine.has_buckets:
        raise KvspecError(f"{text} is a scheduler and has no buckets; those are in vllm-gaudi and reference@buckets")
    if engine.name == "reference":
        yield replace(reference_buckets(engine.version or "buckets"), name=text, waivers=waivers or {})
        return
    with closing(BucketWorker(engine)) as worker:
        yield BucketTarget(worker.ask, "the buckets of vllm-gaudi", worker.ready, worker.restart, text, waivers or {})
