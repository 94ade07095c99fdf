"""How the worker of transformers starts."""

from kvspec.engines.install.releases import TRANSFORMERS
from kvspec.engines.install.store import Progress
from kvspec.engines.names import EngineName
from kvspec.engines.plain_launch import plain_launch
from kvspec.engines.process import Launch


def launch(engine: EngineName, progress: Progress) -> Launch:
    installation = TRANSFORMERS.install(engine.version, engine.python, progress) if engine.version else None
    return plain_launch(engine, "kvspec.engines.transformers.adapter", installation, {})
