"""Installs vLLM releases: the Python files of each, and one CPU environment that they all share."""

import platform
import sys
import venv
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path

from packaging.version import InvalidVersion, Version

from kvspec.engines import store
from kvspec.engines.distributions import WHEEL_PLATFORMS, unpack_wheel
from kvspec.engines.pip import PipFailed, pip
from kvspec.engines.store import Progress
from kvspec.spec.errors import KvspecError

OLDEST = Version("0.9.1")
TORCH = "torch==2.13.0"
TORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"

PACKAGES = Path(__file__).with_name("requirements.txt")
# These would bring Triton or another torch with them.
PACKAGES_WITHOUT_DEPENDENCIES = ["apache-tvm-ffi", "compressed-tensors", "loguru", "xgrammar"]

# Releases before each of these need an older transformers, and their metadata does not say so.
OLDER_TRANSFORMERS = {
    Version("0.11"): ["transformers==4.53.3", "tokenizers==0.21.4", "huggingface-hub==0.36.0"],
    Version("0.24"): ["transformers==4.57.6", "tokenizers==0.22.1", "huggingface-hub==0.36.0"],
}


@dataclass(frozen=True)
class Installation:
    python: Path
    paths: tuple[Path, ...]
    """The release, then what it needs in front of the environment's own packages."""


def parse_release(text: str) -> Version:
    try:
        release = Version(text)
    except InvalidVersion:
        raise KvspecError(f"{text!r} is not a vLLM release; write it as in vllm@0.16.0") from None
    if release < OLDEST:
        raise KvspecError(f"vLLM {release} is too old: kvspec drives {OLDEST} and later")
    # 0.16 and 0.16.0 are one release, and get one folder.
    return Version(f"{release}.0") if len(release.release) == 2 and str(release) == release.base_version else release


def releases_between(first: str, last: str) -> list[str]:
    """The releases on the user's index from `first` to `last`, both included."""
    low, high = parse_release(first), parse_release(last)
    if low >= high:
        raise KvspecError(f"a range goes from an older release to a newer one, not from {low} to {high}")
    return [str(release) for release in sorted({low, high, *published_releases()}) if low <= release <= high]


@cache
def published_releases() -> list[Version]:
    """Those on the user's index that kvspec drives, oldest first."""
    arguments = ["index", "versions", "--ignore-requires-python", "--only-binary=:all:", *WHEEL_PLATFORMS, "vllm"]
    lines = pip(arguments, "list vLLM's releases", lambda line: None)
    listed = (name for line in lines if line.startswith("Available") for name in line.partition(":")[2].split(","))
    return sorted(release for release in map(Version, listed) if release >= OLDEST)


def install(version: str, python: str, progress: Progress) -> Installation:
    """With a `python` of the user's, only the release is installed, and that Python supplies the rest."""
    release = parse_release(version)
    code = store.ensure(f"vllm@{release}", lambda folder: unpack_wheel("vLLM", release, folder, progress), progress)
    if python:
        return Installation(Path(python), (code,))
    environment = store.ensure(_environment_name(), lambda folder: _build_environment(folder, progress), progress)
    interpreter = environment / "bin" / "python"
    pins = next((pins for before, pins in OLDER_TRANSFORMERS.items() if release < before), None)
    if pins is None:
        return Installation(interpreter, (code,))

    def build_overlay(folder: Path) -> None:
        arguments = ["install", "--no-deps", "--no-compile", "--target", str(folder), *pins]
        pip(arguments, f"install {pins[0]}", lambda line: progress(line, None), interpreter)

    overlay = store.ensure(f"{pins[0].replace('==', '-')}-{sys.implementation.cache_tag}", build_overlay, progress)
    return Installation(interpreter, (code, overlay))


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
    add(["--requirement", str(PACKAGES)], "vLLM's dependencies", 0.4)
    add(["--no-deps", *PACKAGES_WITHOUT_DEPENDENCIES], "vLLM's dependencies", 0.9)
    # transformers 5 brings this, and an older transformers imports it, if it is there, and then fails.
    pip(["uninstall", "--yes", "kernels"], "remove the package kernels", lambda line: None, python)
