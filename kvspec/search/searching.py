"""A search: the corpus, then drawn scenarios. And a replay of one scenario."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import Any

from kvspec.engines.worker.messages import Reached
from kvspec.files.baselines import Entry
from kvspec.files.shards import Shard
from kvspec.generate.guide import Guide
from kvspec.generate.mixes import possible_with
from kvspec.generate.sources import Listed
from kvspec.search.batch import Batch
from kvspec.search.kinds import SCHEDULING, Kind
from kvspec.search.lines import Coverage, coverage_of, share_reached
from kvspec.search.loop import Candidate, Loop
from kvspec.search.plan import Plan
from kvspec.search.pools import Pool, local_pool
from kvspec.search.results import ReplayReport, Report, Stats, applying
from kvspec.spec.errors import KvspecError
from kvspec.spec.finding import AnyScenario
from kvspec.spec.scenario import Scenario
from kvspec.spec.sizes import MODEL
from kvspec.subjects.backends import lines_of
from kvspec.subjects.verdict import Subject
from kvspec.triage.changes import fixed_witnesses
from kvspec.triage.shared_faults import excused_if_shared
from kvspec.triage.triage import Triage

REPLAYS_PER_BATCH = 50


@dataclass(frozen=True, kw_only=True)
class SearchReport(Report):
    seed: int
    never_reached: tuple[str, ...] = ()
    stale: tuple[Entry, ...] = ()
    """Entries of the baseline that no longer reproduce."""
    coverage: Coverage = field(default_factory=dict)
    candidates: tuple[Candidate, ...] = ()
    kept: tuple[Scenario, ...] = ()
    """Worth keeping for the next search."""
    shard: Shard | None = None

    def notes(self) -> Iterator[str]:
        for entry in self.stale:
            yield f"no longer reproduces: the baseline's {entry.key} [{', '.join(sorted(entry.needs))}] {entry.reason}"
        if self.coverage:
            yield f"lines of the engine reached: {share_reached(*self.coverage.values())}"
        if self.never_reached:
            yield f"never reached: {', '.join(self.never_reached)}"

    def fields(self) -> dict[str, Any]:
        coverage = {module: lines.model_dump() for module, lines in self.coverage.items()}
        return {
            "seed": self.seed,
            "stale": [entry.summary() for entry in self.stale],
            "never_reached": self.never_reached,
            **({"coverage": coverage} if coverage else {}),
            **({"shard": self.shard.model_dump(mode="json")} if self.shard else {}),
        }


def search(
    subject: Subject,
    plan: Plan,
    kind: Kind = SCHEDULING,
    until: Callable[[Loop], bool] = lambda loop: False,
    on_change: Callable[[Loop, str], None] = lambda loop, doing: None,
    pool: Pool | None = None,
) -> SearchReport:
    triage = subject if isinstance(subject, Triage) else Triage(subject)
    wanted = kind.wanted(plan.features)
    features, lacking = wanted.difference(triage.lacking), sorted(wanted.intersection(triage.lacking))
    sizes = dict(triage.sizes)
    if plan.model:
        features, sizes[MODEL] = possible_with(plan.model, features), [plan.model]
    files = lines_of(triage.subject).files if plan.notes_lines else {}
    jobs = min(plan.jobs, len(plan.parts()) or plan.jobs) if kind.can_be_split else 1

    def stopped() -> bool:
        return until(loop)

    cut_short = ""
    loop = Loop(triage, stopped, lambda doing: on_change(loop, doing))
    try:
        with nullcontext(pool) if pool else local_pool(triage, jobs, stopped) as loop.pool:
            if plan.shard == 1:
                loop.run(replace(batch, notes_lines=plan.notes_lines) for batch in _corpus(plan))
                loop.stats += Stats(gone=tuple(fixed_witnesses(triage)))
            batches = kind.batches(loop, plan, features, sizes)
            loop.run(replace(batch, notes_lines=plan.notes_lines) for batch in batches)
    except (KeyboardInterrupt, KvspecError) as error:
        # What was found before the end is still reported.
        if not loop.found:
            raise
        cut_short = f"stopped early: {str(error) or 'interrupted'}"
    not_run = {
        name: result.reason
        for name, result in loop.by_name.items()
        if result.verdict in ("unsupported", "inconclusive")
    }
    not_run |= dict.fromkeys(plan.strays, "it is not a .json file") if plan.shard == 1 else {}
    named = plan.features or frozenset()
    doubts = {
        cut_short: cut_short,
        "the engine lacks a feature that was asked for": named.intersection(lacking),
        "the model rules out a feature that was asked for": named.difference(features, lacking),
        "some of the corpus was not run": not_run,
    }
    not_checked = [
        *(f"the feature {name}: {triage.lacking[name]}" for name in lacking),
        *(f"{name} in the corpus: {reason}" for name, reason in not_run.items()),
    ]
    is_left = plan.shard > 1 and (plan.corpus or plan.kept)
    return SearchReport(
        triage.about,
        found=tuple(loop.found if cut_short else (excused_if_shared(triage.subject, each) for each in loop.found)),
        doubts=(*loop.doubts, *applying(doubts), *kind.idle(named & features, loop.stats)),
        stats=loop.stats,
        properties=kind.properties(triage.about, loop.stats),
        not_checked=(*not_checked, *loop.stats.not_checked),
        remarks=("this shard leaves the corpus to shard 1",) if is_left else (),
        seed=plan.seed,
        never_reached=kind.never_reached(features, loop.stats),
        coverage=coverage_of(Reached(files, {module: loop.lines.get(module, set()) for module in files})),
        candidates=tuple(loop.candidates),
        kept=tuple(loop.guide.kept),
    )


def _corpus(plan: Plan) -> Iterator[Batch]:
    for name, scenario in plan.corpus.items():
        yield Batch(Listed([scenario]), shrinker=None, names=[name])
    for first in range(0, len(plan.kept), REPLAYS_PER_BATCH):
        names = list(plan.kept)[first : first + REPLAYS_PER_BATCH]
        yield Batch(Listed(map(plan.kept.__getitem__, names)), place=-1, names=names, guide=Guide())


def replay(subject: Subject, scenario: AnyScenario, kind: Kind = SCHEDULING) -> ReplayReport:
    loop, began = Loop(subject), monotonic()
    loop.replay({"the scenario": scenario})
    (result,) = loop.by_name.values()
    return ReplayReport(
        subject.about,
        found=tuple(loop.found),
        stats=replace(loop.stats, seconds=monotonic() - began),
        properties=kind.properties(subject.about, loop.stats),
        not_checked=loop.stats.unjudged,
        result=result,
    )
