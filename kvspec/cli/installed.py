"""`kvspec engines`."""

from pathlib import Path

from kvspec.engines.install import store
from kvspec.engines.names import importable_engines
from kvspec.spec.errors import KvspecError


def show() -> None:
    print(f"In this Python: {', '.join(importable_engines())}")
    folders = store.entries()
    print(f"Installed in {store.cache_folder()}:{'' if folders else ' nothing'}")
    for folder in sorted(folders, key=lambda each: "@" not in each.name):
        print(f"  {folder.name:36}{_megabytes(folder):>8,} MB{'' if '@' in folder.name else '  shared'}")


def remove(names: list[str], everything: bool) -> None:
    installed = {folder.name: folder for folder in store.entries()}
    if bool(names) == everything:
        raise KvspecError("name what to remove, or pass --all")
    if missing := [name for name in names if name not in installed]:
        raise KvspecError(f"{missing[0]} is not installed; `kvspec engines` lists what is")
    for name in dict.fromkeys(names or installed):
        store.remove(installed[name])
        print(f"removed {name}")


def _megabytes(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*")) // 10**6
