"""How the worker of each real engine starts."""

from kvspec.engines.ascend import launch as ascend
from kvspec.engines.client import Launch
from kvspec.engines.names import EngineName
from kvspec.engines.store import Progress
from kvspec.engines.vllm import launch as vllm


def launch(engine: EngineName, progress: Progress) -> Launch:
    return {"vllm": vllm.launch, "vllm-ascend": ascend.launch}[engine.name](engine, progress)
