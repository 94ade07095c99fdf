"""Puts one config to the release: the solver's counterexamples, the longest request, and a short search."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import takewhile
from random import Random
from time import monotonic

from kvspec.engines.inquiries import Derived
from kvspec.generate.walker import draw_scenario
from kvspec.lint.assessment import MILD, effect_of
from kvspec.lint.summary import Summary
from kvspec.profiles import PROFILES, nearest_first
from kvspec.proofs.deployment import demands, enough_blocks
from kvspec.search.statements import Statement
from kvspec.solver.nearest import least_counterexample
from kvspec.solver.prover import prove
from kvspec.solver.theorem import premises_of
from kvspec.spec.arithmetic import Tokens, blocks_for
from kvspec.spec.config import Config
from kvspec.spec.errors import Unsupported
from kvspec.spec.features import features_of
from kvspec.spec.finding import Finding
from kvspec.spec.layout import Layout
from kvspec.spec.scenario import Add, Event, Scenario, Step
from kvspec.spec.trace import NotStarted, Scheduled
from kvspec.subjects.backends import Target
from kvspec.triage.shrinker import Shrinker

PROOF_SECONDS = 2
SHRINKING_SECONDS = 2
LONGEST_OUTPUT: Tokens = 24
MOST_REQUESTS = 64
MOST_CHUNKS = 1200
"""The longest request is left to the solver if it would take more steps than this."""
SEARCHED_TOKENS: Tokens = 2**17
"""No scenario of the search holds more, so a larger pool would only take longer to build."""


class _RequestShrinker(Shrinker):
    keeps_config = True


class Trial:
    def __init__(self, target: Target, derived: Derived, summary: Summary) -> None:
        self.target, self.summary, self.derived, config = target, summary, derived, derived.config
        self.findings: dict[str, Finding] = {}
        """By key."""
        self.doubtful: set[str] = set()
        """The keys of findings that need media of a size that is only assumed."""
        self.counterexamples: set[tuple[Event, ...]] = set()
        smaller = min(config.pool, len(config.groups) * self._columns(config))
        self.is_pool_cut = smaller < config.pool
        knob = "pool_override" if config.pool_override else "pool_blocks"
        self.config = replace(config, **{knob: smaller})  # type: ignore[arg-type]
        started = target.backend.run(Scenario(self.config, ()))
        if isinstance(started, NotStarted):
            raise Unsupported(f"kvspec's stand-in for this launch does not start: {started.reason}")
        self.layout: Layout = replace(started.layout, pool_blocks=config.pool)
        self.profiles = nearest_first(target.profile)

    @property
    def has_stopped(self) -> bool:
        """Once the engine hangs or crashes, most scenarios would only show that again."""
        return any(effect_of(finding) != "misbehave" for finding in self.findings.values())

    def play(self, events: tuple[Event, ...]) -> None:
        began = monotonic()
        result = self.target.examine(Scenario(self.config, events))
        self.summary.seconds += monotonic() - began
        self.summary.count(result)
        if not (finding := result.finding):
            return
        if finding.key.startswith(MILD):
            if not any(known.key == finding.key for known, _ in self.summary.known):
                self.summary.known.append((finding, "it neither stops the engine nor changes an answer"))
        elif self.derived.is_media_size_assumed and any(add.media for add in finding.scenario.requests):
            self.play(tuple(replace(each, media=()) if isinstance(each, Add) else each for each in events))
            self.doubtful |= {finding.key} - self.findings.keys()
        else:
            self.findings.setdefault(finding.key, finding)

    def question(self) -> None:
        """The nearest profile's answers are recorded. What any profile objects to is tried on the release."""
        for name in self.profiles:
            for demand in demands(PROFILES[name], self.layout):
                proof, known = prove(demand.claim, PROOF_SECONDS), len(self.findings)
                statement = Statement(demand.name, demand.sentence, premises_of(demand.claim), proof, proof.verdict)
                statement.note = f"of the rules in {name}"
                if proof.verdict == "refuted":
                    proof.counterexample = least_counterexample(demand.claim) or proof.counterexample or {}
                    events = demand.requests(proof.counterexample)
                    if events not in self.counterexamples and not self.has_stopped:
                        self.counterexamples.add(events)
                        self.play(events)
                    statement.verdict = "refuted" if len(self.findings) > known else "unconfirmed"
                if name == self.profiles[0]:
                    self.summary.statements.append(statement)

    @property
    def longest_request(self) -> tuple[Event, ...] | None:
        """It ends in a few steps of output, since drafts and steps in flight need blocks of their own."""
        layout = self.layout
        if layout.max_model_len > MOST_CHUNKS * _chunk(self.config):
            return None
        output = 1 if layout.pooling else min(2 + 2 * layout.drafts, layout.max_model_len - 1)
        media = ("item1",) if self.config.encoder == "cross" else ()
        return (Add("r1", (("text1", layout.longest_prompt + 1 - output),), output, media=media),)

    def play_company(self) -> None:
        """Long prompts side by side, which are too dear for the search to come upon."""
        for workload in (self._split_by_others, self._more_than_fits):
            if not self.has_stopped and (events := workload()):
                self.play(events)

    def _requests(self, lengths: list[Tokens]) -> list[Add]:
        """Each is more urgent than the one before."""
        output, media = 1 if self.layout.pooling else 2, ("item1",) if self.config.encoder == "cross" else ()
        longest = self.layout.longest_prompt + 1 - output
        return [
            Add(f"r{n}", ((f"text{n}", min(length, longest)),), output, priority=-n * self.config.priority, media=media)
            for n, length in enumerate(lengths, 1)
        ]

    def _split_by_others(self) -> tuple[Event, ...]:
        """Full-length prompts that would fit a step alone, of which the last finds the budget nearly used up."""
        longest = self.layout.longest_prompt
        count = self.config.token_budget // longest
        if not count or longest < 2 or count >= min(self.config.max_running, MOST_REQUESTS):
            return ()
        return tuple(self._requests([self.config.token_budget % longest + 1, *[longest] * count]))

    def _more_than_fits(self) -> tuple[Event, ...]:
        """The pool runs out in the last chunk of the most urgent prompt, so that what was preempted soon resumes."""
        layout, chunk = self.layout, _chunk(self.config)
        growing = sum(group.kind == "full" for group in layout.groups)
        room = int(layout.pool_blocks) * layout.block_size // max(1, growing)
        lengths = [layout.longest_prompt] * max(2, room // layout.longest_prompt + 1)
        if self.is_pool_cut or not growing or len(lengths) > MOST_REQUESTS or room > MOST_CHUNKS * chunk:
            return ()
        first, *later = self._requests(lengths)
        run = self.target.backend.run(Scenario(self.config, (first, Step(), *later)))
        steps = [] if isinstance(run, NotStarted) else [each for each in run.trace if isinstance(each, Scheduled)]
        before = takewhile(lambda step: not step.refused, steps)
        if computed := sum(work.count for step in before for work in step.work if work.request == later[-1].request):
            first, *later = self._requests([*lengths[:-1], computed + chunk])
        return first, Step(), *later

    def search(self, seed: int, seconds: float) -> None:
        is_over = _after(seconds)
        for events in self._drawn(Random(seed)):
            if self.has_stopped:
                return
            self.play(events)
            if is_over():
                return

    def confirmed(self) -> Iterator[Finding | None]:
        """Each finding with the fewest requests, as it replays in a fresh process, or None if it does not."""
        for finding in self.findings.values():
            is_least = finding.scenario.events in self.counterexamples
            seconds = 0 if is_least else SHRINKING_SECONDS / len(self.findings)
            yield _RequestShrinker(self.target, finding, _after(seconds)).shrink()

    def _drawn(self, random: Random) -> Iterator[tuple[Event, ...]]:
        """Requests reach a little past one of the config's edges. Longer ones would only repeat its steps."""
        config, chunk, block = self.config, _chunk(self.config), self.config.block_size
        features = features_of(Scenario(config, ())) | {"abort"}
        edges = [block, block, 3 * block, 2 * chunk, *{group.span + chunk for group in config.groups if group.span}]
        edges += [2 * config.media_size] * bool(config.media_size)
        if self.layout.pool_blocks < enough_blocks(self.layout) + blocks_for(SEARCHED_TOKENS // 8, block):
            edges.append(min(config.max_model_len, SEARCHED_TOKENS // 10))
        while True:
            length = min(config.max_model_len, random.choice(edges) + 2 * block, max(64 * chunk, 2 * block))
            drawn = draw_scenario(random, replace(config, max_model_len=length), features)
            yield tuple(map(_brief, drawn.events))

    @staticmethod
    def _columns(config: Config) -> int:
        return blocks_for(config.max_model_len + SEARCHED_TOKENS, config.block_size) + 16 * (config.drafts + 4)


def _after(seconds: float) -> Callable[[], bool]:
    deadline = monotonic() + seconds
    return lambda: monotonic() > deadline


def _chunk(config: Config) -> Tokens:
    return min(config.token_budget, config.long_prefill_threshold or config.token_budget)


def _brief(event: Event) -> Event:
    return replace(event, max_tokens=min(event.max_tokens, LONGEST_OUTPUT)) if isinstance(event, Add) else event
