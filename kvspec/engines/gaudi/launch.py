"""A vLLM worker, with a checkout of vllm-gaudi on its path."""

from dataclasses import replace
from importlib.util import find_spec

from kvspec.engines.client import Launch
from kvspec.engines.names import EngineName
from kvspec.engines.store import Progress
from kvspec.engines.vllm import launch as vllm
from kvspec.spec.errors import KvspecError


def launch(engine: EngineName, progress: Progress) -> Launch:
    if engine.version:
        raise KvspecError("vllm-gaudi is not on PyPI, so give a checkout with path=DIR, and its vLLM with vllm=VERSION")
    if not _is_there("vllm_gaudi", engine):
        raise KvspecError("this Python has no vllm_gaudi; give a checkout of vllm-gaudi with path=DIR")
    if not engine.vllm and not _is_there("vllm", engine):
        raise KvspecError("this Python has no vLLM; add the release that the checkout is for, as in vllm=0.27.1")
    base = vllm.launch(replace(engine, version=engine.vllm), progress)
    # The plugin's runner speaks the first protocol. vLLM chooses that on a Gaudi for want of Triton.
    environment = base.environment | {"VLLM_USE_V2_MODEL_RUNNER": "0"}
    return replace(base, adapter_module="kvspec.engines.gaudi.scheduler", environment=environment)


def _is_there(package: str, engine: EngineName) -> bool:
    """What another interpreter has shows only when the worker starts."""
    return bool(engine.python or any((path / package).is_dir() for path in engine.paths) or find_spec(package))
