"""Installs vLLM releases: the Python files of each, and the transformers that it needs."""

from pathlib import Path

from packaging.version import Version

from kvspec.engines.install import store
from kvspec.engines.install.distributions import unpack_wheel
from kvspec.engines.install.environment import Installation, overlay, shared_python
from kvspec.engines.install.releases import VLLM
from kvspec.engines.install.store import Progress

# Releases before each of these need an older transformers, and their metadata does not say so.
OLDER_TRANSFORMERS = {
    Version("0.11"): ["transformers==4.53.3", "tokenizers==0.21.4", "huggingface-hub==0.36.0"],
    Version("0.24"): ["transformers==4.57.6", "tokenizers==0.22.1", "huggingface-hub==0.36.0"],
}


def install(version: str, python: str, progress: Progress) -> Installation:
    """With a `python` of the user's, only the release is installed, and that Python supplies the rest."""
    release = VLLM.parse(version)
    code = store.ensure(f"vllm@{release}", lambda folder: unpack_wheel("vLLM", release, folder, progress), progress)
    if python:
        return Installation(Path(python), (code,))
    interpreter = shared_python(progress)
    pins = next((pins for before, pins in OLDER_TRANSFORMERS.items() if release < before), None)
    overlays = [overlay(pins[0].replace("==", "-"), pins, interpreter, progress)] if pins else []
    return Installation(interpreter, (code, *overlays))
