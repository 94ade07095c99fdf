"""Times GitHub's pull-request recipe on vLLM 0.35.0's source, in a scratch project, with every cache empty.

Usage: PYTHONPATH=tests python benchmarks/cold_recipe.py
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

from ci_jobs import load_recipe, open_pull_request

from kvspec.engines.install.releases import VLLM
from kvspec.subjects.backends import quietly


def time_recipe(scratch: Path) -> None:
    project, page, recipe = scratch / "project", scratch / "page.md", load_recipe("github-pull-request")
    source = VLLM.install("0.35.0", "", quietly).paths[0] / "vllm"
    shutil.copytree(source, project / "vllm", ignore=shutil.ignore_patterns("_version.py", "__pycache__"))
    open_pull_request(project, "vllm/v1/core/sched/scheduler.py")
    caches = {name: scratch / name for name in ("KVSPEC_CACHE", "PIP_CACHE_DIR", "UV_CACHE_DIR", "XDG_CACHE_HOME")}
    began = monotonic()
    for command in recipe.commands:
        result = recipe.run([command], project, GITHUB_STEP_SUMMARY=page, PYTHONPATH="", **caches)
        print(f"{monotonic() - began:4.0f} s, exit {result.returncode}: {command.splitlines()[0]}", flush=True)
        if result.returncode:
            raise SystemExit(result.stdout + result.stderr)
    print(result.stdout.splitlines()[-1])


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        time_recipe(Path(name))
