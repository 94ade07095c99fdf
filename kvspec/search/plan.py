"""What a search is to do."""

from dataclasses import dataclass, field

from kvspec.search.summary import Summary
from kvspec.spec.features import FEATURES, Features
from kvspec.spec.kinds import AnyScenario
from kvspec.spec.scenario import Scenario

DEFAULT_SECONDS = 60.0
FEWEST_PARTS = 16
LARGEST_PART = 100


@dataclass(frozen=True)
class Plan:
    seed: int
    seconds: float = DEFAULT_SECONDS
    scenarios: int | None = None
    """If given, it replaces the time limit."""
    features: Features | None = None
    """None means all that the engine has. One that is named but lacking makes the run inconclusive."""
    corpus: dict[str, AnyScenario] = field(default_factory=dict)
    """Replayed first, on top of the time or the count."""
    offered: tuple[str, ...] = FEATURES
    kept: tuple[Scenario, ...] = ()
    """What earlier searches have kept for mutation. These are replayed too."""
    guides: bool = False
    """Under a time, mutate what reaches something new."""
    notes_lines: bool = False
    jobs: int = 1
    shard: int = 1
    shards: int = 1

    @property
    def wanted(self) -> Features:
        return frozenset(self.offered) if self.features is None else self.features

    @property
    def replays(self) -> bool:
        return self.shard == 1

    def parts(self) -> list[range]:
        """The numbers of all scenarios. The count alone decides the cuts, since each part is triaged by itself."""
        total = self.scenarios or 0
        count = min(total, max(FEWEST_PARTS, total // LARGEST_PART))
        return [range(index * total // count, (index + 1) * total // count) for index in range(count)]

    def share_done(self, summary: Summary) -> float:
        if self.scenarios:
            return summary.scenarios / (self.scenarios / self.shards + len(self.corpus) + len(self.kept))
        return summary.seconds / self.seconds
