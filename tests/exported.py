"""Runs an exported test as an engine's maintainer would."""

import os
import subprocess
from importlib.metadata import distribution

from kvspec.engines.names import parse_engine
from kvspec.engines.vllm.launch import launch
from kvspec.subjects.backends import quietly


def run_exported(file, python, paths, **environment):
    """In a Python that is given pytest and the engine, and has no kvspec."""
    tools = file.parent / "tools"
    if not tools.exists():
        tools.mkdir()
        for package in map(distribution, ("pytest", "pluggy", "iniconfig", "packaging", "pygments")):
            for name in {each.parts[0] for each in package.files} - {"..", "__pycache__"}:
                (tools / name).symlink_to(package.locate_file(name))
    environment |= {"PYTHONPATH": os.pathsep.join(map(str, [*paths, tools])), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [python, "-m", "pytest", f"--basetemp={file.parent / 'temp'}", file]
    return subprocess.run(command, cwd=file.parent, env=os.environ | environment, capture_output=True, text=True)


def run_on_release(file, release):
    how = launch(parse_engine(f"vllm@{release}"), quietly)
    return run_exported(file, how.python, how.paths, VLLM_CACHE_ROOT=how.environment["VLLM_CACHE_ROOT"])
