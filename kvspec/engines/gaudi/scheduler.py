"""vllm-gaudi's scheduler class as an Engine."""

import inspect
import os
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from kvspec.engines.gaudi.scheduler_edges import PassedEdges
from kvspec.engines.gaudi.scheduler_rules import mamba_chunk, require_served
from kvspec.engines.names import EngineName
from kvspec.engines.vllm import adapter
from kvspec.engines.vllm.instance import VllmInstance
from kvspec.spec.config import Config
from kvspec.spec.errors import KvspecError
from kvspec.spec.trace import Trace

_NAME = "HPUAsyncScheduler"
_CLASS = f"vllm_gaudi.v1.core.sched.hpu_async_scheduler.{_NAME}"


class Instance(VllmInstance):
    def __init__(self, engine: EngineName, config: Config, vllm_config: Any, trace: Trace) -> None:
        super().__init__(engine, config, vllm_config, trace)
        self.edges = PassedEdges(self.layout)

    def step(self) -> None:
        seen = len(self.trace)
        super().step()
        self.edges.follow(self.trace[seen:])


class Adapter(adapter.Adapter):
    instance_class = Instance

    def __init__(self, engine: EngineName) -> None:
        if engine.scheduler == _NAME:
            # The class leaves the order of requests to vLLM's `schedule`.
            engine = replace(engine, scheduler=_CLASS, stock_policy=True)
        elif "." not in engine.scheduler:
            raise KvspecError(f"scheduler={engine.scheduler}: vllm-gaudi has {_NAME}")
        super().__init__(engine)
        applied = _patch_the_cache_manager()
        self.description = f"vllm-gaudi from source on {self.description}"
        self.sizes = {**self.sizes, "async_steps": [True]}
        self.has_buckets = os.environ.get("VLLM_ENABLE_BUCKETING", "1").lower() in ("true", "t", "1", "yes", "y", "on")
        self.not_checked += [
            f"vllm-gaudi's platform class, its model runner, and its patches (applied: {', '.join(applied) or 'none'})",
            "models with linear attention in place of Mamba-2 layers, whose chunks the class leaves to vLLM",
        ]

    def start(self, config: Config, trace: Trace) -> VllmInstance:
        require_served(config, self.has_buckets)
        return super().start(config, trace)

    def configure(self, config: Config, settings: Any) -> EngineName:
        if chunk := mamba_chunk(config):
            # The class rounds only for a model that describes itself as a Mamba-2 hybrid does.
            model = settings.model_config.hf_text_config
            model.mamba_chunk_size = chunk
            if any(group.kind != "mamba" for group in config.groups):
                model.layers_block_type = ["mamba" if each.kind == "mamba" else "attention" for each in config.groups]
            if settings.model_config.get_mamba_chunk_size() != chunk:
                raise LookupError("vLLM does not read the model's `mamba_chunk_size`")
        return self.engine


def _patch_the_cache_manager() -> list[str]:
    """Returns their names. The plugin applies all its patches in one call, and most of them need the device."""
    if not find_spec("vllm_gaudi.patches"):
        return []
    functions = inspect.getmembers(import_module("vllm_gaudi.patches"), inspect.isfunction)
    patches = [
        each for name, each in functions if name.startswith("_patch_") and "vllm.v1.core" in inspect.getsource(each)
    ]
    for patch in patches:
        patch()
    return [patch.__name__ for patch in patches]
