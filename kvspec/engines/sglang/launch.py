"""Installs a release of SGLang, and says how its worker starts."""

from hashlib import sha256
from pathlib import Path

from packaging.version import Version

from kvspec.engines.install import store
from kvspec.engines.install.distributions import unpack_wheel
from kvspec.engines.install.environment import Installation, overlay, shared_python
from kvspec.engines.install.releases import SGLANG
from kvspec.engines.install.store import Progress
from kvspec.engines.names import EngineName
from kvspec.engines.plain_launch import plain_launch
from kvspec.engines.process import Launch
from kvspec.engines.transformers.launch import install as install_transformers

PACKAGES = (
    *("compressed-tensors==0.18.0", "xgrammar==0.2.9", "apache-tvm-ffi==0.1.11", "openai==2.8.0", "triton"),
    *(
        "dill",
        "distro",
        "httpcore",
        "httpx",
        "interegular",
        "meteorjson",
        "nvidia-ml-py",
        "orjson",
        "scipy",
        "xxhash",
        "zstandard",
    ),
)
"""What SGLang imports on the way to its scheduler, beyond the shared environment."""
TRANSFORMERS = "5.19.0"
OLDER_TRANSFORMERS = ("transformers==5.12.1", "huggingface-hub>=1.5,<2", "tokenizers==0.22.2")
OLDER_BEFORE = Version("0.5.22")

ENVIRONMENT = {
    "SGLANG_USE_CPU_ENGINE": "1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "TORCHDYNAMO_DISABLE": "1",
    # Pages of more than a token are allocated by Triton kernels.
    "TRITON_INTERPRET": "1",
}


def install(version: str, python: str, progress: Progress) -> Installation:
    release = SGLANG.parse(version)
    code = store.ensure(
        f"sglang@{release}", lambda folder: unpack_wheel("SGLang", release, folder, progress, SGLANG.tags), progress
    )
    if python:
        return Installation(Path(python), (code,))
    interpreter = shared_python(progress)
    name = f"sglang-packages-{sha256(repr(PACKAGES).encode()).hexdigest()[:8]}"
    if release < OLDER_BEFORE:
        transformers = overlay("transformers-5.12.1", OLDER_TRANSFORMERS, interpreter, progress)
    else:
        transformers = install_transformers(TRANSFORMERS, "", progress).paths[0]
    return Installation(interpreter, (code, transformers, overlay(name, PACKAGES, interpreter, progress)))


def launch(engine: EngineName, progress: Progress) -> Launch:
    installation = install(engine.version, engine.python, progress) if engine.version else None
    return plain_launch(engine, "kvspec.engines.sglang.adapter", installation, ENVIRONMENT)
