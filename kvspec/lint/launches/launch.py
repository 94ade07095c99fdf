"""A launch as its text gives it, before any release has read its flags."""

import os
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path, PurePosixPath

from kvspec.engines.inquiries import Settings
from kvspec.lint.launches.logs import Log

BARE_CONFIG = "the-input.yaml"
"""What `--config` names where the input is vLLM's config file itself."""


@dataclass
class Launch:
    arguments: list[str] = field(default_factory=list)
    """What follows `vllm serve`. A variable that is not set stays as `${NAME}`."""
    keywords: Settings = field(default_factory=dict)
    """From Python or a log."""
    is_server: bool = True
    """`LLM(...)` has other defaults."""
    is_module: bool = False
    image: str = ""
    environment: dict[str, str] = field(default_factory=dict)
    """What the text itself sets."""
    mounts: dict[str, str] = field(default_factory=dict)
    """For a path in the container, the one on the host."""
    files: dict[str, str] = field(default_factory=dict)
    """Files whose content the input holds, by name."""
    log: Log = field(default_factory=Log)
    name: str = ""
    folder: Path = Path()
    """Where the input lies."""
    notes: list[str] = field(default_factory=list)
    secrets: frozenset[str] = field(default=frozenset(), repr=False)

    @property
    def config_path(self) -> str:
        """The file that `--config` names."""
        return next((path for flag, path in pairwise(self.arguments) if flag == "--config"), "")

    @property
    def is_bare_config(self) -> bool:
        return self.config_path == BARE_CONFIG

    def find(self, path: str) -> Path | None:
        """A path of the launch on this machine: through a mount, then beside the input, then from here."""
        inside = PurePosixPath(path)
        mounted = (
            Path(host, inside.relative_to(target))
            for target, host in sorted(self.mounts.items(), reverse=True)
            if inside.is_relative_to(target)
        )
        places = (base / os.path.expanduser(each) for each in [*mounted, Path(path)] for base in (self.folder, Path()))
        return next(filter(os.path.exists, places), None)
