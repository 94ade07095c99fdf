"""Does `check --against` blame the right pull requests? Usage: pull_requests.py SCENARIOS SEEDS [EDIT...]

The head is vLLM 0.35.0, installed in a virtual environment, with one edit. The base is a bare source folder, with no
version file and no metadata. An unrelated edit must pass on every seed up to SEEDS. Each class of
tests/engines/planted.py, put in the place of the stock scheduler, must fail on seed 1.
"""

import json
import re
import shutil
import subprocess
import sys
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

from kvspec.engines.install.releases import VLLM
from kvspec.files.scenarios import scenario_text
from kvspec.spec.config import Config
from kvspec.spec.scenario import Add, Scenario
from kvspec.subjects.backends import quietly

UNRELATED = "unrelated"
PLANTED = (Path(__file__).parent.parent / "tests/engines/planted.py").read_text()
MISTAKES = re.findall(r"^class (\w+)", PLANTED, re.MULTILINE)


def lay_out(folder: Path) -> Path:
    """Makes the head's environment and the base's folder. Returns the head's package."""
    release = VLLM.install("0.35.0", "", quietly)
    venv.create(folder / "head", symlinks=True)
    site = next(folder.glob("head/lib/*/site-packages"))
    shutil.copytree(release.paths[0], site, dirs_exist_ok=True)
    (site / "dependencies.pth").write_text(str(next(release.python.parent.parent.glob("lib/*/site-packages"))))
    shutil.copytree(site / "vllm", folder / "base/vllm", ignore=shutil.ignore_patterns("_version.py", "__pycache__"))
    return site / "vllm"


@contextmanager
def edited(package: Path, edit: str) -> Iterator[None]:
    file = package / "v1/core/sched/scheduler.py"
    text = file.read_text()
    # The unrelated edit moves every line of the scheduler, and so those in the messages of the release's own crashes.
    file.write_text(f"UNUSED = 1\n{text}" if edit == UNRELATED else f"{text}\n{PLANTED}\nScheduler = {edit}\n")
    yield
    file.write_text(text)


def check(folder: Path, edit: str, scenarios: int, seed: int) -> int:
    head, report = "vllm,python=head/bin/python", folder / f"{edit}-{seed}.json"
    options = [f"--against={head},path=base", f"--scenarios={scenarios}", f"--seed={seed}", f"--json={report}"]
    if edit == "Misbehaves":
        # It waits for a request with a certain name, which no search gives.
        (folder / "corpus").mkdir()
        (folder / "corpus/raise.json").write_text(scenario_text(Scenario(Config(), (Add("raise", (("text", 1),)),))))
        options.append("--corpus=corpus")
    began = monotonic()
    run = subprocess.run([sys.executable, "-m", "kvspec", "check", head, *options], cwd=folder, capture_output=True)
    if not report.exists():
        raise SystemExit(run.stderr.decode())
    said = json.loads(report.read_text())
    new = ", ".join(sorted({finding["key"] for finding in said["findings"]})) or "nothing"
    outcome = f"exit {run.returncode}, {monotonic() - began:.0f} s, {len(said['known'])} already there, new: {new}"
    print(f"{edit}, seed {seed}: {outcome} {said['reason']}", flush=True)
    return run.returncode


def wrong_verdicts(scenarios: int, seeds: int, edits: list[str]) -> int:
    wrong = 0
    with TemporaryDirectory() as name:
        package = lay_out(Path(name))
        for edit in edits:
            with edited(package, edit):
                if edit == UNRELATED:
                    wrong += sum(check(Path(name), edit, scenarios, seed) != 0 for seed in range(1, seeds + 1))
                else:
                    wrong += check(Path(name), edit, scenarios, 1) != 1
    return wrong


if __name__ == "__main__":
    count = wrong_verdicts(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:] or [*MISTAKES, UNRELATED])
    print(f"{count} wrong verdicts")
    sys.exit(count > 0)
