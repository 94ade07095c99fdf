"""How many of vLLM's fixed bugs does the ordinary search find? Usage: real_bugs.py SECONDS SEED [RELEASE...]

It searches each affected release in real_bugs.toml, until that release's bugs are found or the time is up.
"""

import sys
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from time import monotonic

from kvspec.search.backends import open_engine
from kvspec.search.campaign import Plan, search
from kvspec.search.summary import Summary
from kvspec.spec.finding import Finding


@dataclass(eq=False)
class Bug:
    fault: str
    affected: str
    fixed: str
    keys: Sequence[str]
    needs: Sequence[str] = ()
    excludes: Sequence[str] = ()
    start_up_rule: bool = False
    pull_request: int | None = None

    def explains(self, finding: Finding) -> bool:
        return (
            finding.key.startswith(tuple(self.keys))
            and all(finding.needs.intersection(need.split("|")) for need in self.needs)
            and finding.needs.isdisjoint(self.excludes)
        )


@dataclass
class Catch:
    finding: Finding
    searched: float
    elapsed: float
    """With the shrinking of every finding so far."""


BUGS = [Bug(**entry) for entry in tomllib.loads(Path(__file__).with_suffix(".toml").read_text())["bug"]]


def hunt(bugs: list[Bug], plan: Plan, summary: Summary) -> dict[Bug, Catch]:
    caught: dict[Bug, Catch] = {}
    with ExitStack() as stack:
        engine = cache(lambda release: stack.enter_context(open_engine(f"vllm@{release}", plan.wanted)))
        affected, fixed = engine(bugs[0].affected), {bug: engine(bug.fixed) for bug in bugs}
        began, judged = monotonic(), 0

        def judge_new_findings(_: str = "") -> None:
            nonlocal judged
            for finding in summary.findings[judged:]:
                for bug in bugs:
                    clean = ("holds", "refused") if bug.start_up_rule else ("holds",)
                    if (
                        bug not in caught
                        and bug.explains(finding)
                        and fixed[bug].examine(finding.scenario).verdict in clean
                    ):
                        caught[bug] = Catch(finding, summary.seconds, monotonic() - began)
                        break
            judged = len(summary.findings)

        search(affected, plan, summary, lambda: len(caught) == len(bugs), judge_new_findings)
        judge_new_findings()
    return caught


def results(plan: Plan, releases: list[str]) -> Iterator[tuple[Bug, Catch | None]]:
    for release in dict.fromkeys(releases or [bug.affected for bug in BUGS]):
        if not (bugs := [bug for bug in BUGS if bug.affected == release]):
            raise SystemExit(f"no listed bug affects {release}")
        caught = hunt(bugs, plan, Summary(release))
        yield from ((bug, caught.get(bug)) for bug in bugs)


def row(bug: Bug, catch: Catch | None) -> str:
    fault = f"{bug.fault} (PR {bug.pull_request})" if bug.pull_request else bug.fault
    found = f"`{catch.finding.key}` | {catch.searched:.0f} | {catch.elapsed:.0f}" if catch else "missed | |"
    return f"| {bug.affected} | {bug.fixed} | {fault} | {found} |"


if __name__ == "__main__":
    tally = []
    for bug, catch in results(Plan(int(sys.argv[2]), float(sys.argv[1])), sys.argv[3:]):
        print(row(bug, catch), flush=True)
        tally.append(catch is not None)
    print(f"{sum(tally)} of {len(tally)} found")
