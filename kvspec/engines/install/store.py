"""The cache folder that releases are installed into."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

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
        lock = _lock(folder)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            progress(f"waiting for another run to install {name}", None)
            lock.acquire()
        try:
            if not folder.is_dir():
                _build(folder, build)
        finally:
            lock.release()
    except OSError as error:
        raise KvspecError(f"cannot install {name} under {cache_folder()}: {error}") from error
    return folder


def remove(folder: Path) -> None:
    with _lock(folder):
        shutil.rmtree(folder.rename(_cleared_workspace(folder)))


def _lock(folder: Path) -> FileLock:
    folder.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(folder.with_name(f"{folder.name}.lock"))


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
