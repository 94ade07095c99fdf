"""Copies of a vLLM release that stand for a checkout with a pull request's edits."""

import os
import re
import shutil

from kvspec.engines.install.releases import VLLM
from kvspec.subjects.backends import quietly


def linked_copy(version, folder):
    """Returns the package, whose files are links. It has no version."""
    release, package = VLLM.install(version, "", quietly), folder / "vllm"
    package.mkdir(parents=True)
    for entry in (release.paths[0] / "vllm").iterdir():
        if entry.name in ("v1", "engine", "config", "__pycache__"):
            shutil.copytree(entry, package / entry.name, copy_function=os.symlink)
        elif entry.name != "_version.py":
            (package / entry.name).symlink_to(entry)
    return package


def edit(file, pattern, replacement):
    """Replaces the link, and leaves the release that it points to alone."""
    text, count = re.subn(pattern, replacement, file.read_text())
    if count:
        file.unlink()
        file.write_text(text)
    return count


def planted(version, folder, file, old, new):
    """The name of an engine in which the first `old` of that file is `new`, and the place of that line."""
    package = linked_copy(version, folder)
    (package / "_version.py").symlink_to(VLLM.install(version, "", quietly).paths[0] / "vllm/_version.py")
    text = (package / file).read_text()
    (package / file).unlink()
    (package / file).write_text(text.replace(old, new, 1))
    return f"vllm@{version},path={folder}", f"vllm/{file}:{text[: text.index(old)].count(chr(10)) + 1}"
