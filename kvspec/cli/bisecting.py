"""`kvspec bisect`."""

import re
from pathlib import Path

from kvspec.cli.live import live_progress
from kvspec.cli.outputs import Outputs
from kvspec.engines.install.releases import BY_ENGINE
from kvspec.engines.names import parse_engine
from kvspec.files.scenarios import load_scenario
from kvspec.files.settings import load_settings
from kvspec.registry.kinds import waivers_set
from kvspec.report.job_summary import bisection_parts
from kvspec.report.words import printable
from kvspec.search.kinds import SCHEDULING
from kvspec.spec.errors import KvspecError
from kvspec.spec.features import features_of
from kvspec.triage.bisection import Bisection, bisect


def bisect_releases(path: Path, span: str, outputs: Outputs) -> int:
    scenario, settings = load_scenario(path), load_settings(Path.cwd())
    outputs.check([path, settings.file])
    waivers = waivers_set(settings)
    if not (match := re.fullmatch(rf"({'|'.join(BY_ENGINE)})@([^,]+?)\.\.([^,]+)(,.*)?", span.strip())):
        raise KvspecError(f"{span!r} is no range of releases; write it as in vllm@0.15.1..0.20.0")
    name, options = match[1], match[4] or ""
    parse_engine(f"{name}{options}")
    releases = BY_ENGINE[name].between(match[2], match[3])
    said: dict[str, str] = {}

    def outcome(release: str) -> str | None:
        try:
            with SCHEDULING.open(f"{name}@{release}{options}", features_of(scenario), progress, waivers) as target:
                result = target.examine(scenario)
        except KvspecError as error:
            if release in (releases[0], releases[-1]):
                raise
            said[release] = f"skipped: {error}"
            return None
        if result.verdict in ("unsupported", "inconclusive"):
            said[release] = f"skipped: {result.verdict}: {result.reason}"
            return None
        said[release] = f"violated ({result.finding.key})" if result.finding else result.verdict
        return result.verdict

    with live_progress() as progress:
        found = bisect(releases, outcome)
    rows = [f"{release:10}{said[release]}" for release in releases if release in said]
    rows += (f"waived: {clause}: {reason}" for clause, reason in waivers.items())
    conclusion = _conclusion(found, name, releases[0])
    print(*map(printable, rows), conclusion, sep="\n")
    outputs.append_to_summary(bisection_parts(conclusion, rows))
    return 0 if len(found.candidates) == 1 else 3


def _conclusion(found: Bisection, name: str, first: str) -> str:
    if not found.candidates:
        return "inconclusive: the two ends do not give different verdicts"
    before, after = found.outcomes[first], found.outcomes[found.candidates[-1]]
    return f"the verdict changes from {before} to {after} in {name}@{' or '.join(found.candidates)}"
