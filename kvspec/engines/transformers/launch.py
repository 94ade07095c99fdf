"""Installs a release of transformers, and says how its worker starts."""

from pathlib import Path

from kvspec.engines.install import store
from kvspec.engines.install.distributions import unpack_wheel
from kvspec.engines.install.environment import Installation, shared_python
from kvspec.engines.install.releases import TRANSFORMERS
from kvspec.engines.install.store import Progress
from kvspec.engines.names import EngineName
from kvspec.engines.plain_launch import plain_launch
from kvspec.engines.process import Launch


def install(version: str, python: str, progress: Progress) -> Installation:
    release = TRANSFORMERS.parse(version)
    name = f"transformers@{release}"
    code = store.ensure(name, lambda folder: unpack_wheel("transformers", release, folder, progress), progress)
    return Installation(Path(python) if python else shared_python(progress), (code,))


def launch(engine: EngineName, progress: Progress) -> Launch:
    installation = install(engine.version, engine.python, progress) if engine.version else None
    return plain_launch(engine, "kvspec.engines.transformers.adapter", installation, {})
