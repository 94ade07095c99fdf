"""The engines that a command names, as data from which any process can open them."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from kvspec.engines.install.store import Progress
from kvspec.files.baselines import Entry
from kvspec.files.settings import with_paths
from kvspec.search.kinds import Kind
from kvspec.spec.features import Features
from kvspec.subjects.backends import quietly
from kvspec.subjects.verdict import About, Subject
from kvspec.triage.triage import Triage


@dataclass(frozen=True)
class Engines:
    engine: str
    base: str | None = None
    """For `--against`."""
    other: str | None = None
    """For `diff`, with the next two."""
    ignored: frozenset[str] = frozenset()
    outcomes_only: bool = False
    waivers: Mapping[str, str] = field(default_factory=dict)
    baseline: tuple[Entry, ...] = ()

    @property
    def names(self) -> list[str]:
        return [name for name in (self.engine, self.base, self.other) if name is not None]

    @property
    def about(self) -> About:
        """As much as is known before they start."""
        return About(self.engine, comparison=(self.other,) if self.other else (), waivers=self.waivers)

    def from_anywhere(self) -> "Engines":
        def absolute(name: str) -> str:
            return with_paths(name, lambda path: str(Path(path).expanduser().absolute()))

        base, other = (name and absolute(name) for name in (self.base, self.other))
        return replace(self, engine=absolute(self.engine), base=base, other=other)

    @contextmanager
    def opened(self, kind: Kind, features: Features, progress: Progress = quietly) -> Iterator[Triage]:
        with ExitStack() as stack:

            def start(name: str) -> Subject:
                return stack.enter_context(kind.open(name, features, progress, self.waivers))

            # Importing an engine takes seconds, so the second one starts beside the first.
            with ThreadPoolExecutor() as threads:
                starting = [threads.submit(start, name) for name in self.names[1:]]
                subject = start(self.engine)
            second = starting[0].result() if starting else None
            if second and self.other is not None:
                subject, second = kind.pair(subject, second, self.ignored, self.outcomes_only), None
            yield Triage(subject, second, self.baseline)
