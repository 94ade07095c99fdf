"""What kvspec and a worker say to each other, besides scenarios, layouts and outcomes."""

from dataclasses import dataclass

from kvspec.engines.names import EngineName
from kvspec.spec.buckets.config import Strategy
from kvspec.spec.features import Features
from kvspec.spec.sizes import Sizes


@dataclass
class Setup:
    adapter_module: str
    engine: EngineName
    features: Features
    """The features to try out."""


@dataclass
class Ready:
    description: str
    version: str
    lacking: dict[str, str]
    """The features that the engine cannot start with, and why."""
    sizes: Sizes
    strategy: Strategy = "exponential"
    """Of an engine with buckets, when no variable names one."""
    is_single_use: bool = False
    """The engine starts only once in a process."""


@dataclass
class Restart:
    """Asks for a fresh process."""


@dataclass
class Died:
    status: int
    """As from subprocess: negative for a signal."""
