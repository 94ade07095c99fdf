"""The worker for the real model runner: vLLM's, with Triton in front of its environment."""

import sys
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from kvspec.engines.install.environment import overlays
from kvspec.engines.install.releases import VLLM
from kvspec.engines.install.store import Progress
from kvspec.engines.names import EngineName
from kvspec.engines.process import Launch
from kvspec.engines.vllm import launch as plain
from kvspec.engines.vllm.plugin import PLATFORM_VARIABLE
from kvspec.spec.errors import Unsupported

OLDEST = Version("0.35.0")
LOCK_TABLE = "vllm-runner"

_ENVIRONMENT = {
    PLATFORM_VARIABLE: "kvspec.engines.vllm.real.platform.InterpretedPlatform",
    "TRITON_INTERPRET": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}


def launch(engine: EngineName, progress: Progress) -> Launch:
    if engine.name != "vllm" or engine.connector or engine.settings:
        raise Unsupported("the real model runner is driven only for vLLM itself, with no connector= or settings=")
    if engine.version and VLLM.parse(engine.version) < OLDEST:
        raise Unsupported(f"the real model runner is driven from vLLM {OLDEST} on")
    if sys.platform != "linux":
        raise Unsupported("the real model runner needs Triton, which is published only for Linux")
    how = plain.launch(engine, progress)
    is_ours = engine.version and not engine.python
    triton = overlays(LOCK_TABLE, VLLM.parse(engine.version), Path(how.python), progress) if is_ours else []
    return replace(
        how,
        adapter_module="kvspec.engines.vllm.real.adapter",
        paths=[*how.paths, *triton],
        environment=how.environment | _ENVIRONMENT,
    )
