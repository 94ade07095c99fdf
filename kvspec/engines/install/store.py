"""The cache folder that releases are installed into."""

import os
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from kvspec.harness.resources import OutOfResources, shortage_behind
from kvspec.spec.errors import KvspecError

Progress = Callable[[str, float | None], None]
"""Told what is going on, and the share of it that is done if that is known."""

_UNFINISHED = ".unfinished"


def cache_folder() -> Path:
    return Path(os.environ.get("KVSPEC_CACHE") or user_cache_path("kvspec")).absolute()


def entries() -> list[Path]:
    folders = (cache_folder() / "engines").glob("*")
    return sorted(folder for folder in folders if folder.is_dir() and folder.suffix != _UNFINISHED)


def ensure(name: str, build: Callable[[Path], None], progress: Progress) -> Path:
    """Builds an entry unless it exists. It appears by one rename, so it is either whole or absent."""
    folder = cache_folder() / "engines" / name
    if folder.is_dir():
        return folder
    try:
        with _locked(folder, progress):
            if not folder.is_dir():
                _build(folder, build)
    except OSError as error:
        kind = OutOfResources if shortage_behind(error) else KvspecError
        raise kind(f"cannot install {name} under {cache_folder()}: {error}") from error
    return folder


def remove(folder: Path) -> None:
    with _locked(folder, lambda *_: None):
        shutil.rmtree(folder.rename(_cleared_workspace(folder)))


def _locked(folder: Path, progress: Progress) -> AbstractContextManager[object]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.with_name(f"{folder.name}.lock"))
    try:
        return lock.acquire(blocking=False)
    except Timeout:
        progress(f"waiting for another run to install {folder.name}", None)
        return lock.acquire()


def _cleared_workspace(folder: Path) -> Path:
    workspace = folder.with_name(folder.name + _UNFINISHED)
    shutil.rmtree(workspace, ignore_errors=True)
    return workspace


def _build(folder: Path, build: Callable[[Path], None]) -> None:
    workspace = _cleared_workspace(folder)
    workspace.mkdir()
    try:
        build(workspace)
        workspace.rename(folder)
    finally:
        shutil.rmtree(workspace, ignore_errors=True)
