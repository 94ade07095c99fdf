"""vllm-gaudi's scheduler class as an Engine."""

import inspect
import os
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from kvspec.engines.names import EngineName
from kvspec.engines.vllm import adapter
from kvspec.engines.vllm.instance import VllmInstance
from kvspec.spec.arithmetic import Position, Tokens, round_up
from kvspec.spec.config import Config
from kvspec.spec.errors import KvspecError, Refused, Unsupported
from kvspec.spec.trace import Scheduled, Trace, Work

_NAME = "HPUAsyncScheduler"
_CLASS = f"vllm_gaudi.v1.core.sched.hpu_async_scheduler.{_NAME}"


class Instance(VllmInstance):
    """Keeps a difference between two model runners from passing as a fault of the scheduler.

    vllm-gaudi ends a chunk inside a block, and its runner saves a Mamba state at each block edge that the next chunk
    passes. The contract's runner, like vLLM's, saves one only where a chunk ends, so a hit there would look wrong.
    """

    def __init__(self, engine: EngineName, config: Config, vllm_config: Any, trace: Trace) -> None:
        super().__init__(engine, config, vllm_config, trace)
        self.passed_edges: set[Position] = set()

    def step(self) -> None:
        seen = len(self.trace)
        super().step()
        for record in self.trace[seen:]:
            if self.layout.caches_states and isinstance(record, Scheduled):
                for work in record.work:
                    self._follow(work)

    def _follow(self, work: Work) -> None:
        if work.admitted and work.start in self.passed_edges:
            raise Unsupported("a hit on a Mamba state that only vllm-gaudi's own runner saves, within a chunk")
        # The blocks past the first are not allocated, so nothing can hit them.
        edge = round_up(work.start, self.layout.block_size)
        if work.start < edge < work.start + work.count:
            self.passed_edges.add(edge)


class Adapter(adapter.Adapter):
    instance_class = Instance

    def __init__(self, engine: EngineName) -> None:
        if engine.scheduler == _NAME:
            # The class leaves the order of requests to vLLM's `schedule`.
            engine = replace(engine, scheduler=_CLASS, stock_policy=True)
        elif "." not in engine.scheduler:
            raise KvspecError(f"scheduler={engine.scheduler}: vllm-gaudi has {_NAME}")
        super().__init__(engine)
        applied = ", ".join(_patch_the_cache_manager()) or "none"
        self.description = f"vllm-gaudi from source on {self.description}"
        self.sizes = {**self.sizes, "async_steps": [True]}
        self.not_checked += [
            f"vllm-gaudi's platform class, its model runner, and its patches (applied: {applied})",
            "models with linear attention in place of Mamba-2 layers, whose chunks the class leaves to vLLM",
        ]

    def start(self, config: Config, trace: Trace) -> VllmInstance:
        _require_served(config)
        return super().start(config, trace)

    def configure(self, config: Config, settings: Any) -> EngineName:
        if chunk := _mamba_chunk(config):
            # The class rounds only for a model that describes itself as a Mamba-2 hybrid does.
            model = settings.model_config.hf_text_config
            model.mamba_chunk_size = chunk
            if any(group.kind != "mamba" for group in config.groups):
                model.layers_block_type = ["mamba" if each.kind == "mamba" else "attention" for each in config.groups]
            if settings.model_config.get_mamba_chunk_size() != chunk:
                raise LookupError("vLLM does not read the model's `mamba_chunk_size`")
        return self.engine


def _mamba_chunk(config: Config) -> Tokens:
    """The fake model's chunk size: Granite 4.0-H's where the blocks are that large, and a small one otherwise."""
    if all(group.kind != "mamba" for group in config.groups):
        return 0
    return 256 if config.block_size % 256 == 0 else 16


def _require_served(config: Config) -> None:
    """The configs on which the plugin runs its class. Its own code for deciding this needs the device."""
    if config.drafts:
        raise Unsupported("with drafts, vllm-gaudi turns async scheduling off and runs vLLM's own scheduler")
    if not config.async_steps:
        raise Unsupported("without async scheduling, vllm-gaudi runs vLLM's own scheduler")
    if config.pipeline_stages > 1:
        raise Unsupported("vllm-gaudi does not support pipeline parallelism")
    if not (chunk := _mamba_chunk(config)):
        return
    if config.prefix_cache and config.block_size % chunk:
        raise Unsupported(f"vllm-gaudi caches Mamba states only in blocks of whole chunks, here of {chunk} tokens")
    has_buckets = os.environ.get("VLLM_ENABLE_BUCKETING", "1").lower() in ("true", "t", "1", "yes", "y", "on")
    if has_buckets and config.token_budget % chunk:
        raise Refused(f"vllm-gaudi's bucketing takes only a token budget of whole Mamba chunks, here of {chunk} tokens")


def _patch_the_cache_manager() -> list[str]:
    """Returns the names of those applied. The plugin applies all in one call, and most of them need the device."""
    applied = []
    if find_spec("vllm_gaudi.patches"):
        for name, patch in inspect.getmembers(import_module("vllm_gaudi.patches"), inspect.isfunction):
            if name.startswith("_patch_") and "vllm.v1.core" in inspect.getsource(patch):
                patch()
                applied.append(name)
    return applied
