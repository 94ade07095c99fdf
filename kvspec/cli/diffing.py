"""`kvspec diff` and `kvspec profiles`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kvspec.buckets.reference.profiles import BUCKET_RULE_SETS
from kvspec.buckets.search.pair import BucketPair
from kvspec.buckets.search.targets import BucketTarget
from kvspec.cli import session
from kvspec.cli.interrupts import Interrupts
from kvspec.cli.outputs import Outputs
from kvspec.cli.planning import SearchOptions
from kvspec.cli.searching import Search
from kvspec.engines.install.store import Progress
from kvspec.files.scenarios import load_any_scenario
from kvspec.files.settings import Settings, load_settings
from kvspec.profiles import RULE_SETS, profile
from kvspec.report.rules import changes_text, rules_text
from kvspec.search import campaign
from kvspec.search.summary import Summary
from kvspec.spec.difference import parse_kinds
from kvspec.spec.errors import KvspecError
from kvspec.spec.features import Features
from kvspec.spec.kinds import features_to_start
from kvspec.subjects.backends import Target
from kvspec.subjects.pair import Pair
from kvspec.subjects.subjects import AnyTarget, have_buckets, open_target, wants_buckets
from kvspec.triage import known


@dataclass(frozen=True)
class Question:
    first: str
    second: str
    ignore: list[str] | None
    outcomes: bool


class _Comparison:
    def __init__(self, question: Question, settings: Settings) -> None:
        self.names = session.engine_name(question.first, settings), session.engine_name(question.second, settings)
        buckets = have_buckets(*self.names)
        self.ignored = parse_kinds(question.ignore or settings.ignore)
        self.outcomes_only = question.outcomes or settings.policy == "own"
        flags = [f"--ignore={kind}" for kind in sorted(self.ignored)] + ["--outcomes"] * self.outcomes_only
        self.summary = Summary(self.names[0], comparison=(self.names[1], *flags), about_buckets=buckets)

    @contextmanager
    def pair(self, first: AnyTarget, features: Features, progress: Progress) -> Iterator[Pair | BucketPair]:
        with open_target(self.names[1], self.summary.about_buckets, features, progress) as second:
            self.summary.description = f"{first.description} and {second.description}"
            if isinstance(first, Target) and isinstance(second, Target):
                yield Pair((first, second), self.names, self.ignored, self.outcomes_only)
            elif isinstance(first, BucketTarget) and isinstance(second, BucketTarget):
                details = {"buckets", "lookup"} if self.outcomes_only else set()
                yield BucketPair((first, second), self.names, self.ignored | details)


def diff(question: Question, options: SearchOptions, saved: Path | None, outputs: Outputs) -> int:
    settings = load_settings(Path.cwd())
    comparison = _Comparison(question, settings)
    if saved:
        return _replay(comparison, saved, outputs)
    search, summary = Search(options, settings, outputs, comparison.summary.about_buckets), comparison.summary
    summary.seed = search.plan.seed

    def job(first: AnyTarget, progress: Progress, interrupts: Interrupts) -> None:
        with comparison.pair(first, search.plan.wanted, progress) as pair:
            search.run(pair, summary, progress, interrupts, lambda: known.excuse_shared_faults(pair, summary))

    session.run_either_kind(summary, search.plan.wanted, job)
    return session.finish(summary, search.outputs)


def _replay(comparison: _Comparison, path: Path, outputs: Outputs) -> int:
    scenario, summary = load_any_scenario(path), comparison.summary
    summary.about_buckets = wants_buckets(scenario, *comparison.names)
    outputs.require_writable(path)

    def job(first: AnyTarget, progress: Progress, interrupts: Interrupts) -> None:
        with comparison.pair(first, features_to_start(scenario), progress) as pair:
            campaign.replay(pair, scenario, summary)

    session.run_either_kind(summary, features_to_start(scenario), job)
    return session.finish(summary, outputs, source=path)


def show_profiles(names: list[str]) -> None:
    names = [name.removeprefix("reference@") for name in names]
    rules = [BUCKET_RULE_SETS.get(name) or profile(name) for name in names]
    if len(set(map(type, rules))) > 1:
        raise KvspecError("a profile of buckets and one of a scheduler have no rule in common")
    if len(rules) > 2:
        raise KvspecError("name one profile, or two to compare")
    if not rules:
        print(*RULE_SETS, *BUCKET_RULE_SETS, sep="\n")
    else:
        print(rules_text(*rules) if len(rules) == 1 else changes_text(*rules))
