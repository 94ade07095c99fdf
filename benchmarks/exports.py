"""Exports a scenario on the first release, and runs the test on each, in a Python without kvspec.

Usage: PYTHONPATH=tests python benchmarks/exports.py SCENARIO RELEASE...
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from exported import run_on_release

from kvspec.cli.exporting import export

if __name__ == "__main__":
    scenario, *releases = sys.argv[1:]
    with TemporaryDirectory() as folder:
        export(Path(scenario), f"vllm@{releases[0]}", Path(folder))
        for release in releases:
            lines = run_on_release(next(Path(folder).glob("test_*.py")), release).stdout.splitlines()
            said = (line.strip("= ") for line in lines if f"vLLM {release}" in line or "NOT CHECKED" in line)
            print(f"{release}: {lines[-1].strip('= ')}; {next(said, 'no message')}", flush=True)
