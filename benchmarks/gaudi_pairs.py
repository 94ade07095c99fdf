"""For each fix in vllm-gaudi's history: does a search of its parent find a fault that replays clean on the fix?

Usage: python benchmarks/gaudi_pairs.py CLONE [--seed N] [FIX...]
"""

import argparse
import subprocess
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

from kvspec.buckets.search.kind import BUCKETS
from kvspec.buckets.search.targets import BucketTarget, open_buckets
from kvspec.report.words import title
from kvspec.search.loop import Loop
from kvspec.search.plan import Plan
from kvspec.search.searching import search
from kvspec.spec.finding import AnyFinding

FIXES = {
    **dict.fromkeys(("b211d0e1", "5716c5d1"), "no-crash"),
    **dict.fromkeys(("f929720e", "4d05a35e", "38558ede", "60beb0f9"), "bucket-feasible"),
    **dict.fromkeys(
        ("636bf0cf", "f24f3f9d", "e9b8f085", "fc43efa3", "05580e06", "b631d73f", "8a668045"), "bucket-coverage"
    ),
}
"""The property that each restores. For another commit, a finding of any property counts."""


def opened(stack: ExitStack, clone: Path, commit: str) -> BucketTarget:
    folder = stack.enter_context(TemporaryDirectory())
    archive = subprocess.run(["git", "-C", clone, "archive", commit, "vllm_gaudi"], check=True, capture_output=True)
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    return stack.enter_context(open_buckets(f"vllm-gaudi,path={folder}"))


def first_fixed(parent: BucketTarget, fix: BucketTarget, wanted: str, seed: int) -> str:
    """The search knows nothing of the fix. It is only stopped once it has succeeded."""
    began = monotonic()
    replayed: list[AnyFinding] = []
    fixed: list[str] = []

    def succeeded(loop: Loop) -> bool:
        for finding in loop.found[len(replayed) :]:
            replayed.append(finding)
            if wanted in ("", finding.violation.property) and fix.examine(finding.scenario).verdict == "holds":
                fixed.append(f"{monotonic() - began:4.1f} s  {title(finding)}")
        return bool(fixed)

    search(parent, Plan(seed), BUCKETS, succeeded)
    return fixed[0] if fixed else "missed"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("fixes", nargs="*", default=list(FIXES))
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_intermixed_args()
    for commit in options.fixes:
        with ExitStack() as stack:
            pair = (opened(stack, options.clone, each) for each in (f"{commit}^", commit))
            print(commit, first_fixed(*pair, FIXES.get(commit, ""), options.seed), flush=True)
