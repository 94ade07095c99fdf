"""Gives the loop its scenarios for one config: the solver's counterexamples, the workloads, and a short search."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from random import Random
from time import monotonic

from kvspec.engines.inquiries import Derived
from kvspec.lint import workloads
from kvspec.lint.results import effect_of
from kvspec.lint.workloads import SEARCHED_TOKENS, Events
from kvspec.profiles import PROFILES, nearest_first
from kvspec.proofs.deployment import demands
from kvspec.search.loop import Loop
from kvspec.search.statements import Statement
from kvspec.solver.nearest import least_counterexample
from kvspec.solver.prover import prove
from kvspec.solver.theorem import premises_of
from kvspec.spec.arithmetic import blocks_for
from kvspec.spec.errors import Unsupported
from kvspec.spec.finding import AnyFinding, AnyScenario, Finding
from kvspec.spec.layout import Layout
from kvspec.spec.scenario import Add, Scenario
from kvspec.spec.trace import NotStarted
from kvspec.subjects.backends import Target
from kvspec.subjects.verdict import Examined, Subject
from kvspec.triage.shrinker import Shrinker, Stopped
from kvspec.triage.triage import Triage

PROOF_SECONDS = 2
SHRINKING_SECONDS = 2.0
"""For each key."""

MILD = ("window-bound", "watermark", "fairness", "no-thrash")
"""These cost memory or change the order of requests. So does a split prompt, where attention is causal."""
HARMLESS = "it neither stops the engine nor changes an answer"
ON_A_GUESS = "only with media of a size that is assumed"


@dataclass(frozen=True, kw_only=True)
class _ForAnOperator(Triage):
    """Excuses what does an operator no harm, and what may not be true of this model."""

    subject: Target
    derived: Derived

    def examine(self, scenario: AnyScenario) -> Examined[AnyFinding]:
        assert isinstance(scenario, Scenario)
        result, mild = super().examine(scenario), MILD + ("step-limits:split-prompt",) * (not scenario.config.pooling)
        if result.finding and result.finding.key.startswith(mild):
            # The judge stops at a violation, and a worse one may follow it.
            further = (replace(result.finding, excuse=HARMLESS),)
            result = Triage(replace(self.subject, waivers=dict.fromkeys(mild, HARMLESS))).examine(scenario)
            result = replace(result, further=further)
        if result.finding and self.derived.is_media_size_assumed and any(add.media for add in scenario.requests):
            events = tuple(replace(each, media=()) if isinstance(each, Add) else each for each in scenario.events)
            guessed = replace(result.finding, excuse=ON_A_GUESS)
            return replace(self.examine(replace(scenario, events=events)), further=(guessed,))
        return result


class _RequestShrinker(Shrinker):
    keeps_config = True


class Trial:
    def __init__(self, target: Target, derived: Derived, shrinking_seconds: float = 0) -> None:
        self.target, self.derived, self.shrinking_seconds = target, derived, shrinking_seconds
        self.loop = Loop(_ForAnOperator(subject=target, derived=derived))
        self.profiles = [target.profile] if target.profile in PROFILES else nearest_first(target.profile)
        """A release with no profile may have the rules of any."""
        self.statements: list[Statement] = []
        self._played: set[Events] = {()}
        self._deadlines: dict[str, float] = {}
        config = derived.config
        length, spare = config.max_model_len + SEARCHED_TOKENS, 16 * (config.drafts + 4)
        columns = (blocks_for(length, group.block_size or config.block_size) + spare for group in config.groups)
        pool = min(config.pool, sum(columns))
        self.config = replace(config, pool_override=pool) if config.pool_override else replace(config, pool_blocks=pool)
        started = target.backend.run(Scenario(self.config, ()))
        if isinstance(started, NotStarted):
            raise Unsupported(f"kvspec's stand-in for this launch does not start: {started.reason}")
        self.layout: Layout = replace(started.layout, pool_blocks=config.pool)

    @property
    def findings(self) -> list[Finding]:
        """One for each key, as the same fixes would be listed for the rest."""
        harmful = [each for each in self.loop.found if isinstance(each, Finding) and not each.excuse]
        return [each for index, each in enumerate(harmful) if all(each.key != other.key for other in harmful[:index])]

    @property
    def has_stopped(self) -> bool:
        """Once the engine hangs or crashes, most scenarios would only show that again."""
        return any(effect_of(finding) != "misbehave" for finding in self.findings)

    @property
    def doubts(self) -> tuple[str, ...]:
        stats = self.loop.stats
        idle = () if stats.verdicts["holds"] or self.findings else ("no scenario ran to its end",)
        return *self.loop.doubts, *(f"a scenario could not be run: {why}" for why in stats.unsupported), *idle

    def play(self, scenarios: Iterable[Events], is_least: bool = False) -> None:
        """The next is made only if it is still of use."""
        scenarios = iter(scenarios)
        while not self.has_stopped and (events := next(scenarios, None)) is not None:
            if events not in self._played:
                self._played.add(events)
                self.loop.check([Scenario(self.config, events)], partial(self._shrinker, is_least))

    def question(self) -> None:
        """The nearest profile's answers are recorded. What any profile objects to is tried on the release."""
        for name in self.profiles:
            for demand in demands(PROFILES[name], self.layout):
                proof, known = prove(demand.claim, PROOF_SECONDS), len(self.findings)
                statement = Statement(demand.name, demand.sentence, premises_of(demand.claim), proof, proof.verdict)
                if proof.verdict == "refuted":
                    values = least_counterexample(demand.claim) or proof.counterexample or {}
                    self.play([demand.requests(values)], is_least=True)
                    statement = replace(
                        statement,
                        proof=replace(proof, counterexample=values),
                        verdict="refuted" if len(self.findings) > known else "unconfirmed",
                    )
                if name == self.profiles[0]:
                    self.statements.append(replace(statement, note=f"of the rules in {name}"))

    def workloads(self) -> Iterator[Events]:
        yield from workloads.on_the_edges(self.layout)
        if self.config.encoder == "prompt":
            yield from workloads.with_media(self.layout, self.config.media_size)
        yield from workloads.more_than_fits(self.layout, self.config, self.target.backend)

    def search(self, seed: int, seconds: float) -> None:
        end = self.loop.stats.seconds + seconds
        drawn = workloads.drawn(self.layout, self.config, Random(seed))
        self.play(takewhile(lambda _: self.loop.stats.seconds < end, drawn))

    def _shrinker(self, is_least: bool, subject: Subject, finding: Finding, _: Stopped) -> Shrinker:
        """By the clock and not by runs, as one run at these sizes can take a second."""
        deadline = self._deadlines.setdefault(finding.key, monotonic() + self.shrinking_seconds)
        return _RequestShrinker(subject, finding, lambda: is_least or monotonic() >= deadline)
