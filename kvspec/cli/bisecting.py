"""`kvspec bisect`."""

import re
from pathlib import Path

from kvspec.cli.live import live_progress
from kvspec.engines.names import parse_engine
from kvspec.engines.vllm.install import releases_between
from kvspec.files.scenarios import load_scenario
from kvspec.report.text import printable
from kvspec.search.backends import open_engine
from kvspec.search.bisection import bisect
from kvspec.spec.errors import KvspecError
from kvspec.spec.features import features_of


def bisect_releases(path: Path, span: str) -> int:
    scenario = load_scenario(path)
    if not (match := re.fullmatch(r"vllm@([^,]+?)\.\.([^,]+)(,.*)?", span.strip())):
        raise KvspecError(f"{span!r} is no range of releases; write it as in vllm@0.15.1..0.20.0")
    options = match[3] or ""
    parse_engine(f"vllm{options}")
    releases = releases_between(match[1], match[2])
    said: dict[str, str] = {}

    def outcome(release: str) -> str | None:
        try:
            with open_engine(f"vllm@{release}{options}", features_of(scenario), progress) as target:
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
    for release in filter(said.__contains__, releases):
        print(printable(f"{release:10}{said[release]}"))
    if not found.candidates:
        print("inconclusive: the two ends do not give different verdicts")
        return 3
    before, after = found.outcomes[releases[0]], found.outcomes[found.candidates[-1]]
    print(f"the verdict changes from {before} to {after} in vllm@{' or '.join(found.candidates)}")
    return 0 if len(found.candidates) == 1 else 3
