"""How the worker of each real engine starts."""

from kvspec.engines.ascend import launch as ascend
from kvspec.engines.gaudi import launch as gaudi
from kvspec.engines.names import EngineName
from kvspec.engines.process import Launch
from kvspec.engines.store import Progress
from kvspec.engines.vllm import launch as vllm

_LAUNCHERS = {"vllm": vllm.launch, "vllm-ascend": ascend.launch, "vllm-gaudi": gaudi.launch}


def launch(engine: EngineName, progress: Progress) -> Launch:
    return _LAUNCHERS[engine.name](engine, progress)
