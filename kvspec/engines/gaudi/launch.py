"""How the workers for vllm-gaudi's buckets and for its scheduler start."""

import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from kvspec.engines.install.store import Progress
from kvspec.engines.names import EngineName
from kvspec.engines.process import Launch
from kvspec.engines.vllm import launch as vllm
from kvspec.spec.errors import KvspecError


def bucket_launch(engine: EngineName) -> Launch:
    """The bucketing code needs no vLLM."""
    _require_plugin(engine)
    for option in ("vllm", "connector", "adapter"):
        if getattr(engine, option):
            raise KvspecError(f"{option}= is for the plugin's scheduler; add scheduler=HPUAsyncScheduler")
    paths = [*engine.paths, *(Path(entry).absolute() for entry in ([] if engine.python else sys.path))]
    return Launch(engine.python or sys.executable, "", paths, {"OPENBLAS_NUM_THREADS": "1"}, "")


def launch(engine: EngineName, progress: Progress) -> Launch:
    _require_plugin(engine)
    if not engine.vllm and not _is_there("vllm", engine):
        raise KvspecError("this Python has no vLLM; add the release that the checkout is for, as in vllm=0.27.1")
    base = vllm.launch(replace(engine, version=engine.vllm), progress)
    # The plugin's runner speaks the first protocol. vLLM chooses that on a Gaudi for want of Triton.
    environment = base.environment | {"VLLM_USE_V2_MODEL_RUNNER": "0"}
    return replace(base, adapter_module="kvspec.engines.gaudi.adapter", environment=environment)


def _require_plugin(engine: EngineName) -> None:
    if engine.version:
        raise KvspecError("vllm-gaudi is not on PyPI, so give a checkout with path=DIR")
    if not _is_there("vllm_gaudi", engine):
        lack = f"{engine.paths[0]} has no folder vllm_gaudi" if engine.paths else "this Python has no vllm_gaudi"
        raise KvspecError(f"{lack}; give a checkout of vllm-gaudi with path=DIR")


def _is_there(package: str, engine: EngineName) -> bool:
    """What another interpreter has shows only when the worker starts."""
    return bool(engine.python or any((path / package).is_dir() for path in engine.paths) or find_spec(package))
