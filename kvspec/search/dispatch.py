"""Hands stints and shrinking to a crew, and takes in what comes back."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any

from kvspec.generate.guide import Guide
from kvspec.generate.sources import Guided, Listed, Numbered
from kvspec.generate.walker import Walker
from kvspec.search.crews import Crew, Stopped, Task
from kvspec.search.plan import Plan
from kvspec.search.stints import Harvest, Stint, shrink
from kvspec.search.summary import Summary
from kvspec.spec.features import Features, features_of
from kvspec.spec.finding import Finding, Identified, Lead, is_among
from kvspec.spec.sizes import Sizes
from kvspec.triage.triage import Sightings

REPLAYS_PER_STINT = 50
SHORTEST_STINT, LONGEST_STINT = 0.25, 5.0
"""In seconds. Early on there is much to tell the other jobs."""


class Dispatch:
    def __init__(self, sizes: Sizes, plan: Plan, features: Features, summary: Summary, crew: Crew) -> None:
        self.plan, self.features, self.summary, self.crew = plan, features, summary, crew
        self.sizes = dict(sizes)
        self.parents = [each for each in plan.kept if features_of(each) <= features]
        self.guide, self.sightings = Guide(), Sightings[Identified]()
        self.sightings.findings += (Lead(each.key, each.needs, 0) for each in summary.findings)
        self.failed_features: Counter[Features] = Counter()
        self.unsupported: Counter[str] = Counter()
        self.running: dict[Future[Any], Stint | Lead] = {}
        self.to_shrink: deque[tuple[Lead, Finding]] = deque()
        self.stints: deque[Future[Any]] = deque()
        """Results are taken in the order of their tasks, so that a count gives the same findings with any crew."""
        self.shrinks: deque[Future[Any]] = deque()
        self.fixed, self.walks = self._fixed_stints(), 0

    def run(self, stopped: Stopped, on_change: Callable[[str], None]) -> None:
        while True:
            leads = [each for each in self.running.values() if isinstance(each, Lead)]
            leads += (lead for lead, _ in self.to_shrink)
            on_change(f"shrinking {leads[0].key}" if leads else "searching")
            if is_stopped := stopped():
                self.crew.stop()
            for _ in range(self.crew.size() - len(self._busy())):
                self._start_another(is_stopped)
            if not self.running:
                return
            wait(self._busy(), timeout=0.5, return_when=FIRST_COMPLETED)
            self._collect()

    def _busy(self) -> list[Future[Any]]:
        return [future for future in self.running if not future.done()]

    def _start_another(self, is_stopped: bool) -> None:
        if self.to_shrink:
            lead, failure = self.to_shrink.popleft()
            self._submit(partial(shrink, failure, is_stopped), lead, self.shrinks)
        elif not is_stopped and (stint := next(self.fixed, None) or self._timed_stint()):
            stint.notes_lines = self.plan.notes_lines
            self._submit(stint, stint, self.stints)

    def _submit(self, task: Task, about: Stint | Lead, line: deque[Future[Any]]) -> None:
        line.append(future := self.crew.submit(task))
        self.running[future] = about

    def _collect(self) -> None:
        for line in (self.stints, self.shrinks):
            for future in list(line):
                if future.done():
                    line.remove(future)
                    self._take(self.running.pop(future), future.result())
                elif self.plan.scenarios:
                    break

    def _take(self, about: Stint | Lead, result: Any) -> None:
        if isinstance(about, Stint):
            self._take_harvest(about, result)
        elif result is None:
            self.sightings.unconfirmed.add(about.key)
        else:
            about.finding = result
            self.sightings.findings.append(Lead(result.key, result.needs, about.place))
            self.summary.add_if_new(result)

    def _take_harvest(self, stint: Stint, harvest: Harvest) -> None:
        summary = self.summary
        harvest.counts.seconds *= (stint.place >= 0) / self.crew.size()
        summary.absorb(harvest.counts)
        self.unsupported += harvest.unsupported
        self.failed_features += harvest.failed_features
        self.sightings.repeats += harvest.repeats
        for module, lines in harvest.lines.items():
            summary.lines.setdefault(module, set()).update(lines)
        for scenario, met in harvest.kept:
            self.guide.offer(scenario, met)
        for failure in harvest.failures:
            if not is_among(summary.leads, failure):
                summary.leads.append(lead := Lead(failure.key, failure.needs, stint.place, summary.seconds))
                self.sightings.findings.append(Lead(failure.key, failure.needs, stint.place))
                self.to_shrink.append((lead, failure))

    def _fixed_stints(self) -> Iterator[Stint]:
        """These know nothing of each other's findings, so they come out the same wherever they run."""
        plan = self.plan
        for first in range(0, len(self.parents) * plan.replays, REPLAYS_PER_STINT):
            yield Stint(-1, Listed(self.parents[first : first + REPLAYS_PER_STINT]))
        for place, numbers in list(enumerate(plan.parts()))[plan.shard - 1 :: plan.shards]:
            yield Stint(place, Numbered(plan.seed, numbers, self.features, self.sizes, Guide(self.parents)))

    def _timed_stint(self) -> Stint | None:
        plan, spent, size = self.plan, self.summary.seconds, self.crew.size()
        promised = sum(each.seconds or 0 for each in self.running.values() if isinstance(each, Stint))
        left = (plan.seconds - spent) * size - promised
        if plan.scenarios or left <= 0:
            return None
        self.walks += 1
        walker = Walker(f"{plan.seed} shard {plan.shard} walk {self.walks}", self.features, self.sizes)
        walker.failures = self.failed_features.copy()
        guide = Guide(self.guide.kept.copy(), self.guide.seen.copy())
        seconds = min(max(left / size, SHORTEST_STINT), left, max(SHORTEST_STINT, min(LONGEST_STINT, spent / 10)))
        return Stint(
            self.walks, Guided(walker, guide) if plan.guides else walker, seconds, self.sightings.copy(), guide
        )
