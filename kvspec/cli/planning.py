"""From the options of a search and the project's settings to a Plan."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from random import randrange

from kvspec.cli import session
from kvspec.files.corpus import KEPT, Corpus, load_corpus
from kvspec.files.settings import MAX_JOBS, Settings
from kvspec.registry.kinds import AnyFile, features_set
from kvspec.search.kinds import Kind
from kvspec.search.plan import DEFAULT_SECONDS, Plan
from kvspec.spec.errors import KvspecError
from kvspec.spec.features import parse_features
from kvspec.spec.scenario import Scenario


@dataclass(frozen=True)
class SearchOptions:
    """As on the command line. What is None comes from the settings."""

    seconds: float | None
    scenarios: int | None
    seed: int | None
    features: str | None
    corpus: Path | None
    baseline: Path | None
    update_baseline: bool
    jobs: int | None
    shard: str | None
    cluster: str | None
    coverage: Path | None = None
    model: str | None = None


def planned(options: SearchOptions, settings: Settings, kind: Kind, folder: Path | None) -> Plan:
    seconds, scenarios = options.seconds, options.scenarios
    if seconds is None and scenarios is None:
        seconds, scenarios = settings.time, settings.scenarios
    elif seconds is not None and scenarios is not None:
        raise KvspecError("give --time or --scenarios, not both")
    elif seconds is not None:
        session.require_seconds("--time", seconds)
    is_new = folder and options.seconds and kind.can_be_split and not os.path.lexists(folder)
    corpus = load_corpus(folder, AnyFile) if folder and not is_new else Corpus()
    saved = corpus.scenarios.items()
    kept = {name: each for name, each in saved if Path(name).parts[0] == KEPT and isinstance(each, Scenario)}
    names = options.features
    plan = Plan(
        seed=next(each for each in (options.seed, settings.seed, randrange(10**6)) if each is not None),
        seconds=seconds or DEFAULT_SECONDS,
        scenarios=scenarios,
        features=features_set(settings, kind) if names is None else parse_features(names.split(","), kind.features),
        corpus={name: each for name, each in saved if name not in kept},
        kept=kept,
        strays=corpus.strays,
        guides=bool(folder),
        notes_lines=bool(options.coverage),
        jobs=options.jobs or settings.jobs or min(MAX_JOBS, len(os.sched_getaffinity(0))),
    )
    if not kind.can_be_split and (options.shard or options.cluster or options.coverage):
        raise KvspecError("a search for buckets runs in one process, without --shard, --cluster or --coverage")
    if options.jobs and options.cluster:
        raise KvspecError("give --jobs or --cluster, not both")
    if plan.jobs > MAX_JOBS:
        raise KvspecError(f"--jobs may be at most {MAX_JOBS}")
    return plan if options.shard is None else _as_shard(plan, options, settings)


def _as_shard(plan: Plan, options: SearchOptions, settings: Settings) -> Plan:
    match = re.fullmatch(r"(\d{1,4})/(\d{1,4})", (options.shard or "").strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise KvspecError(f"--shard is I/N with I from 1 to N, as in 2/4, not {options.shard!r}")
    if options.update_baseline:
        raise KvspecError("a shard sees only some findings, so it cannot --update-baseline")
    if plan.scenarios and options.seed is None and settings.seed is None:
        raise KvspecError("the shards of a count need one --seed")
    if 0 < len(plan.parts()) < int(match[2]):
        raise KvspecError(f"{plan.scenarios} scenarios make at most {len(plan.parts())} shards")
    return replace(plan, shard=int(match[1]), shards=int(match[2]))
