"""Installs the Python files of a vllm-ascend release."""

from pathlib import Path

from packaging.version import InvalidVersion, Version

from kvspec.engines.install import store
from kvspec.engines.install.pip import PipFailed
from kvspec.engines.install.releases import VLLM
from kvspec.engines.install.store import Progress
from kvspec.engines.install.unpacking import unpack_sdist, unpack_wheel
from kvspec.spec.errors import KvspecError

_NAMED_AFTER_ANOTHER = {"0.14.0": "0.14.1"}


def vllm_for(version: str) -> str:
    """A release is named after the vLLM that it needs."""
    number = _parse(version).base_version
    return _NAMED_AFTER_ANOTHER.get(number, number)


def install(version: str, progress: Progress) -> Path:
    release = _parse(version)

    def unpack(folder: Path) -> None:
        try:
            unpack_wheel("vllm-ascend", release, folder, progress, ["--python-version=3.11"])
        except PipFailed:
            unpack_sdist("vllm-ascend", release, "vllm_ascend", folder, progress)

    return store.ensure(f"vllm-ascend@{release}", unpack, progress)


def _parse(text: str) -> Version:
    try:
        release = Version(text)
    except InvalidVersion:
        raise KvspecError(f"{text!r} is not a vllm-ascend release; write it as in vllm-ascend@0.18.0") from None
    if Version(release.base_version) < VLLM.oldest:
        raise KvspecError(f"vllm-ascend {release} is too old: kvspec drives vLLM {VLLM.oldest} and later")
    return release
