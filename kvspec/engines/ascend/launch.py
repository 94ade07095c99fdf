"""A vLLM worker, with vllm-ascend on its path."""

from dataclasses import replace

from kvspec.engines.ascend.install import install, vllm_for
from kvspec.engines.install.store import Progress
from kvspec.engines.names import EngineName
from kvspec.engines.process import Launch
from kvspec.engines.vllm import launch as vllm


def launch(engine: EngineName, progress: Progress) -> Launch:
    plugin = [install(engine.version, progress)] if engine.version else []
    version = engine.vllm or (engine.version and vllm_for(engine.version))
    base = vllm.launch(replace(engine, version=version, paths=(*engine.paths, *plugin)), progress)
    return replace(base, adapter_module="kvspec.engines.ascend.adapter")
