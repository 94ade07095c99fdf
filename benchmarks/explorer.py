"""How fast, and in how much memory, is a model explored? Usage: explorer.py MODEL"""

import sys

from kvspec.explore.exploring import explore_model
from kvspec.explore.model import find_model
from kvspec.explore.walk import Limits, peak_megabytes
from kvspec.report.text import verdict_line
from kvspec.subjects.backends import reference_target


def show(doing: str, done: float | None) -> None:
    print(f"\r{doing}", end="", file=sys.stderr)


if __name__ == "__main__":
    report = explore_model(find_model(sys.argv[1]), reference_target("reference"), Limits(), progress=show)
    print(f"\n{verdict_line(report)}")
    speed = report.counts()["states"] / report.stats.seconds
    print(f"{speed:,.0f} states a second, {peak_megabytes():,} MB at the peak")
