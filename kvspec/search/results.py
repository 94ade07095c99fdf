"""What a command has established. Each has a frozen result of its own, and reporters are functions of one."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from kvspec.profiles.catalogue import fault_called
from kvspec.spec.finding import AnyFinding
from kvspec.subjects.verdict import About, Examined, Verdict
from kvspec.triage.faults import Row, by_cause


@dataclass(frozen=True)
class Stats:
    verdicts: Counter[Verdict] = field(default_factory=Counter)
    steps: int = 0
    seconds: float = 0.0
    """Spent searching, without start-up and shrinking."""
    situations: Counter[str] = field(default_factory=Counter)
    tallies: Counter[str] = field(default_factory=Counter)
    unjudged: tuple[str, ...] = ()
    """What the scenarios that ran were not held to."""
    unsupported: Counter[str] = field(default_factory=Counter)
    """The scenarios that did not run, by reason."""
    inconclusive: tuple[str, ...] = ()
    """The reasons why some that ran say nothing."""
    gone: tuple[str, ...] = ()
    """The faults, or else the keys, with which a scenario failed only on the base."""
    changes: Mapping[str, str] = field(default_factory=dict)
    """An example of each kind of difference from the base."""

    @staticmethod
    def of(results: Iterable[Examined[object]], seconds: float = 0.0) -> "Stats":
        results = list(results)
        changes = [result.change for result in results if result.change]
        situations: Counter[str] = Counter()
        for result in results:
            situations.update(result.situations)
        return Stats(
            verdicts=Counter(result.verdict for result in results),
            steps=sum(result.steps for result in results),
            seconds=seconds,
            situations=situations,
            tallies=Counter(tally for result in results for tally in result.tallies)
            + Counter(f"differ from the base in {kind}" for kind, _ in changes),
            gone=tuple(dict.fromkeys(result.gone for result in results if result.gone)),
            changes=dict(reversed(changes)),
            unjudged=tuple(dict.fromkeys(gap for result in results for gap in result.not_checked)),
            unsupported=Counter(result.reason for result in results if result.verdict == "unsupported"),
            inconclusive=tuple(dict.fromkeys(each.reason for each in results if each.verdict == "inconclusive")),
        )

    def __add__(self, other: "Stats") -> "Stats":
        return Stats(
            verdicts=self.verdicts + other.verdicts,
            steps=self.steps + other.steps,
            seconds=self.seconds + other.seconds,
            situations=self.situations + other.situations,
            tallies=self.tallies + other.tallies,
            gone=tuple(dict.fromkeys(self.gone + other.gone)),
            changes={**other.changes, **self.changes},
            unjudged=tuple(dict.fromkeys(self.unjudged + other.unjudged)),
            unsupported=self.unsupported + other.unsupported,
            inconclusive=tuple(dict.fromkeys(self.inconclusive + other.inconclusive)),
        )

    @property
    def scenarios(self) -> int:
        return self.verdicts.total()

    @property
    def not_checked(self) -> tuple[str, ...]:
        return *self.unjudged, *(f"{count} scenarios: {reason}" for reason, count in self.unsupported.most_common())


@dataclass(frozen=True)
class Report:
    """What the results of all commands have in common."""

    about: About
    found: tuple[AnyFinding, ...] = ()
    """With those that are excused."""
    doubts: tuple[str, ...] = ()
    """Each of these rules out a pass."""
    stats: Stats = field(default_factory=Stats)
    properties: Mapping[str, str] = field(default_factory=dict)
    """Those that apply, each with why the run says nothing of it, if so."""
    not_checked: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    patches: tuple[str, ...] = ()
    """What was changed to run the engine's own model runner on a CPU, if it was run."""

    @property
    def findings(self) -> list[AnyFinding]:
        news = (each for each in self.found if not each.excuse)
        return sorted(news, key=lambda finding: (finding.key, len(finding.needs)))

    @property
    def rows(self) -> list[Row]:
        name, *options = (part.strip() for part in self.about.engine.split(","))
        is_plugin = name.startswith("vllm-") or any(each.startswith("scheduler=") for each in options)
        return by_cause(self.findings, is_plugin)

    @property
    def fixed(self) -> list[str]:
        """The base's faults that no scenario has shown here. One that has no name goes by its key."""
        named = [fault for fault in map(fault_called, self.stats.gone) if fault]
        keys = [key for key in self.stats.gone if not fault_called(key)]
        unnamed = [key for key in keys if not any(key.startswith(fault.keys) for fault in named)]
        still = {each.fault for each in self.found} | {each.key for each in self.found}
        return sorted({*(fault.name for fault in named), *unnamed} - still)

    @property
    def known(self) -> list[AnyFinding]:
        return [each for each in self.found if each.excuse]

    @property
    def verdict(self) -> Verdict:
        return "violated" if self.findings else "inconclusive" if self.doubts else "holds"

    @property
    def reason(self) -> str:
        return "; ".join(self.doubts)

    def counts(self) -> dict[str, int]:
        """What the command counts besides scenarios, such as states."""
        return {}

    def notes(self) -> Iterator[str]:
        """The command's own lines, for readers."""
        yield from ()

    def fields(self) -> dict[str, Any]:
        """The command's own fields of the JSON report."""
        return {}


@dataclass(frozen=True, kw_only=True)
class ReplayReport(Report):
    result: Examined[AnyFinding]

    @property
    def verdict(self) -> Verdict:
        return self.result.verdict

    @property
    def reason(self) -> str:
        return self.result.reason


def applying(doubts: Mapping[str, object]) -> tuple[str, ...]:
    """Those sentences whose value is true."""
    return tuple(doubt for doubt, applies in doubts.items() if applies)
