"""Writes the files that users keep, so that none is left half written and none replaces an input."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from uuid import uuid4

from kvspec.spec.errors import KvspecError


def write_atomically(path: Path, content: str | bytes) -> None:
    """A write that is cut short leaves the earlier file as it was."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # A pipe or a device, such as /dev/stdout, must stay what it is.
        else:
            _replace(path.resolve(), data)
    except OSError as error:
        raise KvspecError(f"cannot write {path}: {error.strerror}") from error


def _replace(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".kvspec-{uuid4().hex}")
    try:
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_outputs(
    outputs: Iterable[Path | None], inputs: Iterable[Path | None] = (), folders: Iterable[Path | None] = ()
) -> None:
    """Call it before the work, so that a long search is not lost to a mistyped path."""
    read = {_identity(path): path for path in inputs if path}
    written = set()
    for path in filter(None, outputs):
        if (identity := _identity(path)) in read:
            raise KvspecError(f"cannot write {path}: that would replace the input {read[identity]}")
        if identity in written:
            raise KvspecError("each report needs a file of its own")
        written.add(identity)
        if os.path.isdir(path):
            raise KvspecError(f"cannot write {path}: {path} is a folder")
        if os.path.exists(path) and not os.access(path, os.W_OK):
            raise KvspecError(f"cannot write {path}: permission denied")
        if os.path.isfile(path) or not os.path.exists(path):
            _check_folder(Path(os.path.realpath(path)).parent, path)
    for folder in filter(None, folders):
        if _identity(folder) in written:
            raise KvspecError(f"{folder} is named both as a file and as a folder")
        _check_folder(folder, folder)


def _identity(path: Path) -> object:
    """The same for every name of a file, links included."""
    if not os.path.exists(path):
        return os.path.realpath(path)
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _check_folder(folder: Path, output: Path) -> None:
    existing = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    if not existing.is_dir():
        raise KvspecError(f"cannot write {output}: {existing} is not a folder")
    # Only a write tells: permissions say nothing of a full disk, and root has them all.
    probe = existing / f".kvspec-{uuid4().hex}"
    try:
        probe.write_bytes(b"\n")
    except OSError as error:
        raise KvspecError(f"cannot write {output}: {error.strerror}") from error
    finally:
        if os.path.exists(probe):
            probe.unlink()
