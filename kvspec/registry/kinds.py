"""Which kind of check an engine or a file is for."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, RootModel

from kvspec.buckets.contract import OF_BUCKETS
from kvspec.buckets.search.kind import BUCKETS
from kvspec.buckets.spec.config import BucketConfig
from kvspec.buckets.spec.scenario import BucketScenario, Probe
from kvspec.contract.catalogue import WAIVABLE
from kvspec.engines.names import parse_engine
from kvspec.files.scenarios import ScenarioFile, StoredScenario
from kvspec.files.settings import Settings
from kvspec.search.kinds import SCHEDULING, Kind
from kvspec.spec.errors import KvspecError
from kvspec.spec.features import Features, parse_features
from kvspec.spec.finding import AnyScenario


class _BucketFile(StoredScenario):
    model_config = ConfigDict(extra="forbid", strict=True)

    format: Literal[2]
    kind: Literal["buckets"]
    config: BucketConfig
    probes: tuple[Probe, ...] = ()

    def scenario(self) -> BucketScenario:
        return BucketScenario(self.config, self.probes)


class AnyFile(RootModel[Annotated[ScenarioFile | _BucketFile, Field(discriminator="kind")]], StoredScenario):
    def scenario(self) -> AnyScenario:
        return self.root.scenario()


def kind_of(*engines: str, scenario: AnyScenario | None = None) -> Kind:
    """Plain `reference` goes with either kind."""
    has_buckets = [parse_engine(engine).has_buckets for engine in engines]
    if any(has_buckets) or (set(engines) == {"reference"} and isinstance(scenario, BucketScenario)):
        return BUCKETS
    return SCHEDULING


def features_set(settings: Settings, kind: Kind) -> Features | None:
    """A project can have a scheduler and buckets. A list that is meant for the one says nothing of the other."""
    if settings.features is None:
        return None
    names, other = set(settings.features), SCHEDULING if kind is BUCKETS else BUCKETS
    if not names.issubset(kind.features) and names.issubset(other.features):
        return None
    return parse_features(names, kind.features)


def waivers_set(settings: Settings) -> dict[str, str]:
    of_buckets = {f"{name}:{clause}" for name, about in OF_BUCKETS.items() for clause in about.clause_names}
    if unknown := set(settings.waive).difference(WAIVABLE, OF_BUCKETS, of_buckets):
        raise KvspecError(
            f"{settings.file}: {min(unknown)!r} cannot be waived. Name a property or a clause, as in "
            "no-thrash:needless-preemption, but none after which a trace cannot be judged, such as a crash"
        )
    return settings.waive
