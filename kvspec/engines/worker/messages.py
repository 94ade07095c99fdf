"""What kvspec and a worker say to each other, besides scenarios, layouts and outcomes."""

import signal
from dataclasses import dataclass, field

from kvspec.engines.names import EngineName
from kvspec.spec.features import Features
from kvspec.spec.sizes import Sizes

LOG = "log"
"""The file in its folder that takes what a worker prints."""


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


@dataclass
class Restart:
    """Asks for a fresh process. A worker that answers a scenario with it has not run that scenario."""


@dataclass
class Clone:
    """Asks for a second worker, which costs no import. Its folder and its connection follow."""


@dataclass
class Reached:
    """Asks for the lines of the engine that have run, and starts noting them. The answer has them, by module."""

    files: dict[str, str] = field(default_factory=dict)
    lines: dict[str, set[int]] = field(default_factory=dict)


class Spent(BaseException):
    """The engine cannot start again in this process."""


@dataclass
class Died:
    status: int
    """As from subprocess: negative for a signal."""

    def __str__(self) -> str:
        if self.status < 0:
            return f"the engine's process was killed by signal {-self.status} ({signal.strsignal(-self.status)})"
        return f"the engine's process exited with {self.status}"
