"""What a shard's report must hold, and how the reports of all shards make one result."""

from collections import Counter
from dataclasses import replace
from hashlib import sha256

from kvspec.files.runs import stored
from kvspec.files.scenarios import scenario_text
from kvspec.files.shards import Search, Shard, ShardReport, StoredCandidate
from kvspec.search.kinds import NEVER_IN_PLAY, SCHEDULING
from kvspec.search.lines import missed_by_all
from kvspec.search.plan import Plan
from kvspec.search.results import Stats, applying
from kvspec.search.searching import SearchReport
from kvspec.spec.errors import KvspecError
from kvspec.spec.finding import Finding
from kvspec.subjects.verdict import NOTHING_RAN, About
from kvspec.triage.repeats import Seen, identity_of


def shard_of(plan: Plan, report: SearchReport) -> Shard:
    """Every candidate goes in, since another shard may have an earlier one like it."""
    excuses = {(each.key, each.needs, each.fault): each.excuse for each in report.known}
    candidates = []
    for each in report.candidates:
        failure, finding = each.failure, each.finding
        candidates.append(
            StoredCandidate(
                key=failure.symptom,
                needs=failure.needs,
                fault=failure.fault,
                excuse=failure.excuse,
                place=each.batch.place if each.batch.shrinker else None,
                finding=stored(finding) if isinstance(finding, Finding) else None,
                known=finding.excuse or excuses.get((finding.key, finding.needs, finding.fault), "") if finding else "",
            )
        )
    # A timed search adds to the kept scenarios, so its shards need not agree on those.
    corpus = [*plan.corpus.values(), *(plan.kept.values() if plan.scenarios else ())]
    search = Search(
        shards=plan.shards,
        scenarios=plan.scenarios,
        features=None if plan.features is None else sorted(plan.features),
        comparison=report.about.comparison,
        corpus=sha256("".join(map(scenario_text, corpus)).encode()).hexdigest()[:16],
    )
    return Shard(index=plan.shard, search=search, leads=candidates, gone=list(report.stats.gone))


def merged(reports: dict[str, ShardReport]) -> SearchReport:
    """`reports` is by file name."""
    _require_one_search(reports)
    shards = sorted(reports.values(), key=lambda report: report.shard.index)
    first, search = shards[0], shards[0].shard.search
    about = About(first.engine, first.description, search.comparison, first.waivers)
    stats = sum(map(_stats, shards), Stats())
    missing = sorted(set(range(1, search.shards + 1)).difference(report.shard.index for report in shards))
    doubts: dict[str, object] = {
        # What one shard never came to, another may have.
        doubt: doubt and not doubt.startswith((NOTHING_RAN, NEVER_IN_PLAY))
        for report in shards
        for doubt in report.reason.split("; ")
    }
    doubts[f"no report of shard {', '.join(map(str, missing))}"] = missing
    return SearchReport(
        about,
        found=tuple(_found([each for report in shards for each in report.shard.leads])),
        doubts=(*applying(doubts), *SCHEDULING.idle(frozenset(search.features or ()), stats)),
        stats=stats,
        properties=SCHEDULING.properties(about, stats),
        not_checked=stats.unjudged,
        remarks=tuple(f"no longer reproduces: the baseline's {entry.key}" for entry in first.stale),
        seed=first.seed,
        never_reached=tuple(name for name in first.never_reached if not stats.situations[name]),
        coverage=missed_by_all([report.coverage for report in shards]),
    )


def _stats(report: ShardReport) -> Stats:
    stats = report.stats
    counts = Counter(stats.situations), Counter(stats.tallies)
    whole = Stats(Counter(stats.verdicts), stats.steps, stats.seconds, *counts, tuple(report.not_checked))
    return replace(whole, gone=tuple(report.shard.gone), changes=report.changes)


def _found(candidates: list[StoredCandidate]) -> list[Finding]:
    """As one search would: the corpus, then the first candidate of each identity."""
    followed, listed, found = set(), Seen(), []
    for each in sorted(candidates, key=lambda each: (each.place is not None, each.place or 0)):
        is_saved, alike = each.place is None, identity_of(each.key, each.needs, each.fault, each.excuse)
        if (is_saved or alike not in followed) and (finding := each.found()) and (listed.is_new(finding) or is_saved):
            found.append(finding)
        followed.add(alike)
    return found


def _require_one_search(reports: dict[str, ShardReport]) -> None:
    def traits(report: ShardReport) -> dict[str, object]:
        seed = report.seed if report.shard.search.scenarios else None
        named = {"engine": report.engine, "release": report.description, "seed": seed, "waivers": report.waivers}
        return named | dict(report.shard.search)

    (first, one), *others = reports.items()
    files = {one.shard.index: first}
    for name, other in others:
        for trait, value in traits(one).items():
            if value != traits(other)[trait]:
                raise KvspecError(f"{first} and {name} differ in their {trait}: {value} and {traits(other)[trait]}")
        if files.setdefault(other.shard.index, name) != name:
            raise KvspecError(f"{files[other.shard.index]} and {name} are both shard {other.shard.index}")
