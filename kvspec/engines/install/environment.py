"""The one CPU environment that all installed engines share, and the packages that some put in front of it."""

import platform
import sys
import venv
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from kvspec.engines.install import store
from kvspec.engines.install.pip import PipFailed, pip
from kvspec.engines.install.store import Progress

TORCH = "torch==2.13.0"
TORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"

PACKAGES = Path(__file__).with_name("requirements.txt")
# These would bring Triton or another torch with them.
PACKAGES_WITHOUT_DEPENDENCIES = ["apache-tvm-ffi", "compressed-tensors", "loguru", "xgrammar"]


@dataclass(frozen=True)
class Installation:
    python: Path
    paths: tuple[Path, ...]
    """The release, then what it needs in front of the environment's own packages."""


def shared_python(progress: Progress) -> Path:
    environment = store.ensure(_environment_name(), lambda folder: _build_environment(folder, progress), progress)
    return environment / "bin" / "python"


def overlay(name: str, packages: Sequence[str], python: Path, progress: Progress) -> Path:
    """A folder with just these packages. Their own requirements could replace torch."""

    def build(folder: Path) -> None:
        arguments = ["install", "--no-deps", "--no-compile", "--target", str(folder), *packages]
        pip(arguments, f"install {name}", lambda line: progress(f"installing {name}: {line}", None), python)

    return store.ensure(f"{name}-{sys.implementation.cache_tag}", build, progress)


def _environment_name() -> str:
    recipe = (sys.base_prefix, platform.machine(), TORCH, PACKAGES.read_text(), PACKAGES_WITHOUT_DEPENDENCIES)
    return f"environment-{sys.implementation.cache_tag}-{sha256(repr(recipe).encode()).hexdigest()[:8]}"


def _build_environment(folder: Path, progress: Progress) -> None:
    venv.create(folder, symlinks=True)
    python = folder / "bin" / "python"

    def add(arguments: list[str], what: str, done: float) -> None:
        progress(f"installing {what}", done)
        pip(
            ["install", "--no-compile", *arguments],
            f"install {what}",
            lambda line: progress(f"installing {what}: {line}", done),
            python,
        )

    try:
        add([f"{TORCH}+cpu"], "torch for the CPU", 0)
    except PipFailed:
        try:
            add([f"{TORCH}+cpu", "--extra-index-url", TORCH_CPU_INDEX, "--retries=1"], "torch for the CPU", 0.1)
        except PipFailed:
            add([TORCH], "the default torch, as no CPU build was found (several GB on Linux)", 0.2)
    add(["--requirement", str(PACKAGES)], "the engines' dependencies", 0.4)
    add(["--no-deps", *PACKAGES_WITHOUT_DEPENDENCIES], "the engines' dependencies", 0.9)
    # transformers 5 brings this, and an older transformers imports it, if it is there, and then fails.
    pip(["uninstall", "--yes", "kernels"], "remove the package kernels", lambda line: None, python)
