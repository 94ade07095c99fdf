"""Runs pip. It is pip itself, so that the user's index, find-links, proxy and certificates all apply."""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from kvspec.harness.resources import shortage_in
from kvspec.spec.errors import KvspecError

# These would send packages elsewhere, or hide from pip that the target lacks them.
_UNWANTED = {"PYTHONPATH", "PIP_REQUIRE_VIRTUALENV", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT"}


class PipFailed(KvspecError):
    pass


def pip(
    arguments: Sequence[str],
    purpose: str,
    on_line: Callable[[str], None] = lambda line: None,
    python: Path | None = None,
    scratch: Path | None = None,
) -> list[str]:
    """Returns the lines that it prints. Its temporary files go under `scratch`."""
    # Only at -vv does pip say that an index turned it away. Otherwise it says that there is no such release.
    command = [sys.executable, "-m", "pip", *([f"--python={python}"] if python else []), *arguments, "-vv"]
    environment = {name: value for name, value in os.environ.items() if name not in _UNWANTED}
    environment |= {"PIP_USER": "0", "PIP_QUIET": "0", "PIP_PROGRESS_BAR": "off", "PIP_NO_INPUT": "1"}
    environment |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1"} | ({"TMPDIR": str(scratch)} if scratch else {})
    lines: list[str] = []
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment, text=True, errors="replace"
    ) as process:
        try:
            for line in map(str.strip, process.stdout or ()):
                lines.append(line)
                if line.startswith(("Collecting", "Downloading", "Installing")):
                    on_line(line.partition(" (from")[0])
        except BaseException:
            process.kill()
            raise
    if process.returncode < 0:
        raise KvspecError(f"cannot {purpose}: pip was killed by signal {-process.returncode}")
    if process.returncode:
        raise shortage_in("\n".join(lines)) or PipFailed(f"cannot {purpose}: {_cause(lines)}")
    return lines


def _cause(lines: list[str]) -> str:
    errors = [line.removeprefix("ERROR: ") for line in lines if line.startswith("ERROR: ")]
    said = f"pip says: {(errors or lines or ['nothing'])[-1]}"
    for line in reversed(lines):
        # A 404 is an index's way to say that it lacks the package.
        if (match := re.match(r"Could not fetch URL (\S+): (?!404)(.*) - skipping", line)) and "No matching" in said:
            url, reason = match.groups()
            return f"{url} could not be read: {reason.rpartition('(Caused by ')[2].partition(' for url')[0]}"
    return said
