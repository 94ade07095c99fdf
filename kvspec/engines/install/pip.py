"""Runs pip. It is pip itself, so that the user's index, find-links, proxy and certificates all apply."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from kvspec.spec.errors import KvspecError

# These would send packages elsewhere, or hide from pip that the target lacks them.
_UNWANTED = {"PYTHONPATH", "PIP_REQUIRE_VIRTUALENV", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT"}


class PipFailed(KvspecError):
    pass


def pip(
    arguments: list[str],
    purpose: str,
    on_line: Callable[[str], None],
    python: Path | None = None,
    scratch: Path | None = None,
) -> list[str]:
    """Returns the lines that it prints. Its temporary files go under `scratch`."""
    target = ["--python", str(python)] if python else []
    command = [sys.executable, "-m", "pip", *target, "--disable-pip-version-check", "--no-input", *arguments]
    environment = {name: value for name, value in os.environ.items() if name not in _UNWANTED}
    environment |= {"PIP_USER": "0", "PIP_PROGRESS_BAR": "off"} | ({"TMPDIR": str(scratch)} if scratch else {})
    lines: list[str] = []
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment, text=True, errors="replace"
    ) as process:
        try:
            for line in process.stdout or ():
                lines.append(line.strip())
                if line.lstrip().startswith(("Collecting", "Downloading", "Installing")):
                    on_line(line.strip().partition(" (from")[0])
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        raise PipFailed(f"cannot {purpose}: pip says: {_cause(lines)}")
    return lines


def _cause(lines: list[str]) -> str:
    retries = [line for line in lines if "Retrying" in line]
    errors = [line.removeprefix("ERROR: ") for line in lines if line.startswith("ERROR: ")]
    cause = (errors or lines or ["nothing"])[-1]
    return f"{cause} (the index could not be reached)" if retries else cause
