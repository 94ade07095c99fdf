"""What a shard's report must hold, and how the reports of all shards make one summary."""

from collections import Counter
from hashlib import sha256

from kvspec.files.runs import stored
from kvspec.files.scenarios import scenario_text
from kvspec.files.shards import Search, Shard, ShardReport, StoredLead
from kvspec.search.campaign import NOTHING_RAN
from kvspec.search.lines import missed_by_all, note_coverage
from kvspec.search.plan import Plan
from kvspec.search.summary import Summary
from kvspec.spec.errors import KvspecError
from kvspec.spec.finding import Finding, is_among


def shard_of(plan: Plan, summary: Summary) -> Shard:
    """Every lead goes in, since another shard may have an earlier one like it."""
    excuses = {(finding.key, finding.needs): why for finding, why in summary.known}

    def lead(key: str, needs: frozenset[str], place: int | None, finding: Finding | None) -> StoredLead:
        why = excuses.get((finding.key, finding.needs), "") if finding else ""
        return StoredLead(key=key, needs=needs, place=place, finding=stored(finding) if finding else None, known=why)

    found = {id(each.finding) for each in summary.leads}
    everything = (*summary.findings, *(finding for finding, _ in summary.known))
    replayed = (each for each in everything if isinstance(each, Finding) and id(each) not in found)
    leads = [lead(each.key, each.needs, None, each) for each in replayed]
    leads += (lead(each.key, each.needs, each.place, each.finding) for each in summary.leads)
    search = Search(
        shards=plan.shards,
        scenarios=plan.scenarios,
        features=None if plan.features is None else sorted(plan.features),
        comparison=summary.comparison,
        corpus=sha256("".join(map(scenario_text, plan.kept if plan.scenarios else ())).encode()).hexdigest()[:16],
    )
    return Shard(index=plan.shard, search=search, leads=leads)


def merged(reports: dict[str, ShardReport]) -> Summary:
    """`reports` is by file name."""
    _require_one_search(reports)
    shards = sorted(reports.values(), key=lambda report: report.shard.index)
    first = shards[0]
    summary = Summary(first.engine, first.seed, first.shard.search.comparison, first.description)
    for report in shards:
        stats, part = report.stats, Summary("", not_checked=report.not_checked)
        part.verdicts, part.steps, part.seconds = Counter(stats.verdicts), stats.steps, stats.seconds
        part.situations, part.tallies = Counter(stats.situations), Counter(stats.tallies)
        summary.absorb(part)
    summary.never_reached = [name for name in first.never_reached if not summary.situations[name]]
    summary.remarks += (f"no longer reproduces: the baseline's {entry.key}" for entry in first.stale)
    if all(report.coverage for report in shards):
        note_coverage(summary, missed_by_all([report.coverage for report in shards]))
    _take_findings(summary, [lead for report in shards for lead in report.shard.leads])
    missing = set(range(1, first.shard.search.shards + 1)).difference(report.shard.index for report in shards)
    doubts: dict[str, object] = {doubt: doubt for report in shards for doubt in report.reason.split("; ")}
    doubts |= {NOTHING_RAN: not summary.steps, f"no report of shard {', '.join(map(str, sorted(missing)))}": missing}
    summary.conclude(doubts)
    return summary


def _take_findings(summary: Summary, leads: list[StoredLead]) -> None:
    """As one search would: the corpus, then the first lead of each kind."""
    followed: list[StoredLead] = []
    findings: list[Finding] = []
    for lead in sorted(leads, key=lambda each: (each.place is not None, each.place or 0)):
        is_replayed = lead.place is None
        if not is_replayed and is_among(followed, lead):
            continue
        followed += [] if is_replayed else [lead]
        finding = lead.finding.finding() if lead.finding else None
        if finding and (is_replayed or not is_among(findings, finding)):
            findings.append(finding)
            if lead.known:
                summary.known.append((finding, lead.known))
            else:
                summary.findings.append(finding)


def _require_one_search(reports: dict[str, ShardReport]) -> None:
    def traits(report: ShardReport) -> dict[str, object]:
        seed = report.seed if report.shard.search.scenarios else None
        return {"engine": report.engine, "release": report.description, "seed": seed, **dict(report.shard.search)}

    (first, one), *others = reports.items()
    files = {one.shard.index: first}
    for name, other in others:
        for trait, value in traits(one).items():
            if value != traits(other)[trait]:
                raise KvspecError(f"{first} and {name} differ in their {trait}: {value} and {traits(other)[trait]}")
        if files.setdefault(other.shard.index, name) != name:
            raise KvspecError(f"{files[other.shard.index]} and {name} are both shard {other.shard.index}")
