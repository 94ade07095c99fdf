"""How the worker of SGLang starts."""

from kvspec.engines.install.releases import SGLANG
from kvspec.engines.install.store import Progress
from kvspec.engines.names import EngineName
from kvspec.engines.plain_launch import plain_launch
from kvspec.engines.process import Launch

ENVIRONMENT = {
    "SGLANG_USE_CPU_ENGINE": "1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "TORCHDYNAMO_DISABLE": "1",
    # Pages of more than a token are allocated by Triton kernels.
    "TRITON_INTERPRET": "1",
}


def launch(engine: EngineName, progress: Progress) -> Launch:
    installation = SGLANG.install(engine.version, engine.python, progress) if engine.version else None
    return plain_launch(engine, "kvspec.engines.sglang.adapter", installation, ENVIRONMENT)
