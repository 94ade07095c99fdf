"""How the worker of each real engine starts."""

from kvspec.engines.ascend import launch as ascend
from kvspec.engines.gaudi import launch as gaudi
from kvspec.engines.install.store import Progress
from kvspec.engines.names import EngineName
from kvspec.engines.plain_launch import plain_launch
from kvspec.engines.process import Launch
from kvspec.engines.sglang import launch as sglang
from kvspec.engines.transformers import launch as transformers
from kvspec.engines.vllm import launch as vllm

_LAUNCHERS = {
    "vllm": vllm.launch,
    "vllm-ascend": ascend.launch,
    "vllm-gaudi": gaudi.launch,
    "sglang": sglang.launch,
    "transformers": transformers.launch,
}


def launch(engine: EngineName, progress: Progress) -> Launch:
    if engine.name in _LAUNCHERS:
        return _LAUNCHERS[engine.name](engine, progress)
    return plain_launch(engine, "kvspec.engines.worker.registered", None, {})
