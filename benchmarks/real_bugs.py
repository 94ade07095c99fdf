"""How soon does the ordinary search find the bugs that vLLM has fixed?

It searches the last affected release of each benchmark case in the catalogue of faults, until that release's
bugs are found or the time is up.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from statistics import geometric_mean, median
from unittest.mock import patch

from packaging.version import Version

from kvspec.profiles.catalogue import BenchmarkCase, Fault, faults, involves
from kvspec.search.batch import Batch
from kvspec.search.loop import Loop
from kvspec.search.plan import Plan
from kvspec.search.searching import search
from kvspec.spec.features import FEATURES
from kvspec.spec.finding import Finding
from kvspec.subjects.backends import Target, open_engine


@dataclass(frozen=True)
class Bug:
    fault: Fault
    case: BenchmarkCase

    @property
    def keys(self) -> tuple[str, ...]:
        return self.case.keys or self.fault.keys

    def is_caught_by(self, finding: Finding, fixed: Target) -> bool:
        return (
            finding.key.startswith(self.keys)
            and involves(finding, self.case.needs)
            and fixed.examine(finding.scenario).verdict
            in (("holds", "refused") if self.case.mended_by_refusal else ("holds",))
        )


BUGS = [Bug(fault, case) for fault in faults() for case in fault.benchmark]
BUGS.sort(key=lambda bug: Version(bug.fault.last_seen))


def hunt(affected: Target, fixed: dict[Bug, Target], plan: Plan) -> dict[Bug, float]:
    """The seconds of search until each bug that it finds."""
    caught: dict[Bug, float] = {}
    judged: list[Finding] = []

    def all_are_caught(loop: Loop) -> bool:
        for candidate in loop.candidates:
            if (finding := candidate.finding) and not any(finding is each for each in judged):
                judged.append(finding)
                left = (bug for bug in fixed if bug not in caught)
                if bug := next((bug for bug in left if bug.is_caught_by(finding, fixed[bug])), None):
                    caught[bug] = candidate.seconds
        return len(caught) == len(fixed)

    # Failures are triaged key by key, so leaving the other keys unshrunk only saves time that is not counted.
    keys, if_new = tuple(key for bug in fixed for key in bug.keys), Batch._if_new
    with patch.object(Batch, "_if_new", lambda *on: if_new(*on) if on[1].key.startswith(keys) else None):
        search(affected, plan, until=all_are_caught)
    return caught


def by_release(releases: Sequence[str], bugs: Sequence[Bug] = BUGS) -> Iterator[tuple[Target, dict[Bug, Target]]]:
    """Each affected release, and for each of its bugs the release that fixes it."""
    for release in dict.fromkeys(releases or [bug.fault.last_seen for bug in bugs]):
        if not (its_bugs := [bug for bug in bugs if bug.fault.last_seen == release]):
            raise SystemExit(f"no listed bug affects {release}")
        with ExitStack() as stack:
            engine = cache(lambda name, features: stack.enter_context(open_engine(f"vllm@{name}", features)))
            yield (
                engine(release, frozenset(FEATURES)),
                {bug: engine(bug.fault.fixed_in, frozenset()) for bug in its_bugs},
            )


def main(options: Namespace) -> None:
    times: list[float | None] = []
    more = {"jobs": options.jobs, "guides": options.guided}
    for affected, fixed in by_release(options.releases):
        limits = [options.first or options.time] + [options.time] * (len(options.seeds) - 1)
        hunts = [hunt(affected, fixed, Plan(*each, **more)) for each in zip(options.seeds, limits, strict=True)]
        for bug in fixed:
            times += (its_times := [caught.get(bug) for caught in hunts])
            seconds = " ".join("-" if each is None else f"{each:.1f}" for each in its_times)
            print(f"| {bug.fault.last_seen} | {bug.fault.fixed_in} | {bug.fault.title} | {seconds} |", flush=True)
    counted, firsts = [min(options.time, each or options.time) for each in times], times[:: len(options.seeds)]
    print(f"the first seed finds {len(firsts) - firsts.count(None)} of {len(firsts)}")
    print(f"all seeds find {sum(each < options.time for each in counted)} of {len(times)} in {options.time:g} s")
    print(f"with a miss at the limit: median {median(counted):.2f} s, geometric mean {geometric_mean(counted):.2f} s")


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("releases", nargs="*")
    parser.add_argument("--time", type=float, default=60)
    parser.add_argument("--first", type=float, help="a longer time for the first seed")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--guided", action="store_true", help="as with --corpus on an empty folder")
    main(parser.parse_args())
