"""Runs a short test on the engine that it was written for, to see whether it fails as the finding does."""

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from kvspec.engines.inspection import source_of
from kvspec.engines.process import START_SECONDS, Launch
from kvspec.spec.finding import Finding
from kvspec.standalone.vllm_alone import NoShortTest, Release, check_for

_INTERFACES = (
    *("v1/engine/core.py", "v1/outputs.py", "v1/request.py", "v1/kv_cache_interface.py"),
    "distributed/kv_transfer/kv_connector/v1/base.py",
)
_FIND = "import importlib.util; print(importlib.util.find_spec('vllm').origin)"
# An engine's environment need not have pytest, and a test takes nothing from it but a folder.
_RUN = """
import importlib, json, os, pathlib, sys, tempfile, traceback, warnings
outcomes = []
for module in map(importlib.import_module, sys.argv[1:]):
    (test,) = (value for name, value in vars(module).items() if name.startswith("test_"))
    try:
        with warnings.catch_warnings(record=True) as warned:
            test(pathlib.Path(tempfile.mkdtemp(dir=os.getcwd())))
        outcomes.append(["", "", False, "".join(str(w.message) for w in warned if w.filename == module.__file__)])
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        outcomes.append([type(error).__name__, frame.name, frame.filename == module.__file__, str(error)])
pathlib.Path("outcomes.json").write_text(json.dumps(outcomes))
os._exit(0)
"""


class Outcome(NamedTuple):
    exception: str
    """Empty for a pass."""
    function: str
    is_in_the_test: bool
    message: str
    """The exception's, or the test's warning that the config was refused."""

    def shows(self, finding: Finding) -> bool:
        """A test that fails in another way is as useless as one that passes."""
        check = check_for(finding)
        if check == "survives":
            return f"{self.exception}@{self.function}" == finding.violation.subject
        # Every test ends by asserting that its requests finish, and has at most one other kind of assertion.
        is_of_the_check = self.message.endswith("never finish") == (check == "finishes")
        return self.is_in_the_test and self.exception == "AssertionError" and is_of_the_check

    def __str__(self) -> str:
        said = " ".join(self.message.split())[:200]
        return f"{self.exception} in {self.function}: {said}" if self.exception else said or "Passes"


def release_of(launch: Launch, description: str) -> Release:
    with TemporaryDirectory() as folder:
        package = Path(_python(launch, Path(folder), _FIND).strip()).parent
    return Release(description, source_of(package, _INTERFACES))


def outcomes_of(tests: Sequence[str], launch: Launch) -> list[Outcome]:
    with TemporaryDirectory() as name:
        folder, modules = Path(name), [f"test_exported_{number}" for number in range(len(tests))]
        for module, test in zip(modules, tests, strict=True):
            (folder / f"{module}.py").write_text(test, encoding="utf-8")
        _python(launch, folder, _RUN, *modules)
        return [Outcome(*each) for each in json.loads((folder / "outcomes.json").read_text())]


def _python(launch: Launch, folder: Path, *code: str) -> str:
    variables = os.environ | launch.environment | {"PYTHONPATH": os.pathsep.join(map(str, launch.paths))}
    try:
        done = subprocess.run(
            [launch.python, "-c", *code],
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=START_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise NoShortTest(f"it did not end within {START_SECONDS} seconds") from None
    if done.returncode:
        raise NoShortTest(f"it does not run: {done.stderr.strip().rpartition(os.linesep)[2]}")
    return done.stdout
