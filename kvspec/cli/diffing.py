"""`kvspec diff` and `kvspec profiles`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kvspec.cli import session
from kvspec.cli.interrupts import Interrupts
from kvspec.cli.outputs import Outputs
from kvspec.cli.searching import Search, SearchOptions
from kvspec.engines.names import parse_engine
from kvspec.engines.store import Progress
from kvspec.files.scenarios import load_scenario
from kvspec.files.settings import Settings, load_settings
from kvspec.reference.profiles import RULE_SETS, profile
from kvspec.report.rules import changes_text, rules_text
from kvspec.search import campaign, known
from kvspec.search.backends import Target, open_engine
from kvspec.search.pair import Pair
from kvspec.search.summary import Summary
from kvspec.spec.difference import parse_kinds
from kvspec.spec.errors import KvspecError
from kvspec.spec.features import Features, features_of


@dataclass(frozen=True)
class Question:
    first: str
    second: str
    ignore: list[str] | None
    outcomes: bool


class _Comparison:
    def __init__(self, question: Question, settings: Settings) -> None:
        self.names = session.engine_name(question.first, settings), session.engine_name(question.second, settings)
        for name in self.names:
            parse_engine(name)
        self.ignored = parse_kinds(question.ignore or settings.ignore)
        self.outcomes_only = question.outcomes or settings.policy == "own"
        flags = [f"--ignore={kind}" for kind in sorted(self.ignored)] + ["--outcomes"] * self.outcomes_only
        self.summary = Summary(self.names[0], comparison=(self.names[1], *flags))

    @contextmanager
    def pair(self, first: Target, features: Features, progress: Progress) -> Iterator[Pair]:
        with open_engine(self.names[1], features, progress) as second:
            self.summary.description = f"{first.description} and {second.description}"
            yield Pair((first, second), self.names, self.ignored, self.outcomes_only)


def diff(question: Question, options: SearchOptions, saved: Path | None, outputs: Outputs) -> int:
    settings = load_settings(Path.cwd())
    comparison = _Comparison(question, settings)
    if saved:
        return _replay(comparison, saved, outputs)
    search, summary = Search(options, settings, outputs), comparison.summary
    summary.seed = search.plan.seed

    def job(first: Target, progress: Progress, interrupts: Interrupts) -> None:
        with comparison.pair(first, search.plan.wanted, progress) as pair:
            search.run(pair, summary, progress, interrupts, lambda: known.excuse_shared_faults(pair, summary))

    session.run(summary, search.plan.wanted, job)
    return session.finish(summary, search.outputs)


def _replay(comparison: _Comparison, path: Path, outputs: Outputs) -> int:
    scenario, summary = load_scenario(path), comparison.summary
    outputs.require_writable(path)

    def job(first: Target, progress: Progress, interrupts: Interrupts) -> None:
        with comparison.pair(first, features_of(scenario), progress) as pair:
            campaign.replay(pair, scenario, summary)

    session.run(summary, features_of(scenario), job)
    return session.finish(summary, outputs, source=path)


def show_profiles(names: list[str]) -> None:
    rules = [profile(name.removeprefix("reference@")) for name in names]
    if len(rules) > 2:
        raise KvspecError("name one profile, or two to compare")
    if not rules:
        print(*RULE_SETS, sep="\n")
    else:
        print(rules_text(*rules) if len(rules) == 1 else changes_text(*rules))
