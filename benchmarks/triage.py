"""What does a check cost beside its search? Usage: triage.py RELEASE [--time SECONDS] [--seeds N ...]

It runs `kvspec check` with one job, on a clock of CPU time so that a busy machine changes nothing.
"""

from argparse import ArgumentParser
from collections import Counter
from contextlib import redirect_stdout
from functools import wraps
from io import StringIO
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from unittest.mock import patch

from harness import cpu_seconds

from kvspec.cli.outputs import Outputs
from kvspec.search import loop
from kvspec.search.kinds import Kind
from kvspec.search.plan import Plan
from kvspec.search.searching import search
from kvspec.spec.features import FEATURES
from kvspec.subjects.backends import open_engine
from kvspec.triage import triage
from kvspec.triage.shrinker import Shrinker


class Costs(Counter):
    is_counting = False

    def of(self, part, function, clock=cpu_seconds):
        @wraps(function)
        def timed(*arguments):
            if self.is_counting:
                return function(*arguments)
            self.is_counting, began = True, clock()
            result = function(*arguments)
            self.is_counting = False
            self[part] += clock() - began
            return result

        return timed


def measure(target, seed, seconds, folder):
    costs, began = Costs(), cpu_seconds()

    def searched():
        return cpu_seconds() - began - costs.total()

    class ByCpuTime(Kind):
        def batches(self, *arguments):
            return takewhile(lambda _: searched() < seconds, super().batches(*arguments))

    with (
        patch.object(triage, "by_profile", costs.of("naming", triage.by_profile, process_time)),
        patch.object(Shrinker, "reduce", costs.of("reducing", Shrinker.reduce)),
        patch.object(loop, "_locate", costs.of("locating", loop._locate)),
        patch.object(loop, "_shrink", costs.of("shrinking", loop._shrink)),
    ):
        report = search(target, Plan(seed, seconds=100 * seconds), ByCpuTime())
    with redirect_stdout(StringIO()) as printed:
        costs.of("reporting", Outputs(json=folder / "report.json", folder=folder).deliver)(report)
    rows, alone = report.rows, searched()
    print(
        f"{target.name}, seed {seed}: {report.stats.scenarios:,} scenarios, {len(report.findings)} findings,",
        f"{len(rows)} rows, {sum(row.is_new for row in rows)} new, {len(printed.getvalue().splitlines())} lines;",
        f"searching {alone:.1f} s, {', '.join(f'{part} {cost:.1f} s' for part, cost in costs.items())};",
        f"{1 + costs.total() / alone:.2f} times its search",
        flush=True,
    )
    return report


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("release")
    parser.add_argument("--time", type=float, default=60, help="CPU seconds of search")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    options = parser.parse_args()
    with open_engine(f"vllm@{options.release}", frozenset(FEATURES)) as engine, TemporaryDirectory() as out:
        for each in options.seeds:
            measure(engine, each, options.time, Path(out))
