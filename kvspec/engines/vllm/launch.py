"""The interpreter and environment that a vLLM worker starts with."""

import os
import sys
from pathlib import Path

from kvspec.engines.names import EngineName
from kvspec.engines.process import Launch
from kvspec.engines.store import Progress, cache_folder
from kvspec.engines.vllm.flags import FLAG_NAMES
from kvspec.engines.vllm.install import install
from kvspec.engines.vllm.plugin import PLATFORM_VARIABLE
from kvspec.spec.errors import KvspecError

ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "CUDA_VISIBLE_DEVICES": "",
    "VLLM_PLUGINS": "kvspec",
    "VLLM_USE_V1": "1",
    "VLLM_LOGGING_LEVEL": "ERROR",
    "TRANSFORMERS_VERBOSITY": "error",
    "TOKENIZERS_PARALLELISM": "false",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
_ALSO_SET = ("PYTHONPATH", "PYTHONHASHSEED", "VLLM_CACHE_ROOT", "VLLM_CONFIG_ROOT", PLATFORM_VARIABLE)

ENTRY_POINTS = "[vllm.platform_plugins]\nkvspec = kvspec.engines.vllm.plugin:register\n"


def launch(engine: EngineName, progress: Progress) -> Launch:
    python, paths = engine.python or sys.executable, list(engine.paths)
    if taken := engine.plugin.environment.keys() & {*ENVIRONMENT, *_ALSO_SET}:
        raise KvspecError(f"{engine.settings}: kvspec sets {min(taken)} itself, so `environment` cannot")
    if driven := engine.plugin.engine_args.keys() & FLAG_NAMES.values():
        raise KvspecError(f"{engine.settings}: scenarios set {min(driven)}; limit it with `sizes` or `supports`")
    environment = engine.plugin.environment | ENVIRONMENT | {PLATFORM_VARIABLE: engine.plugin.platform}
    # vLLM notes here what each model architecture can do, which otherwise takes it ten seconds apiece.
    notes = cache_folder() / "vllm-notes"
    if engine.version:
        installation = install(engine.version, engine.python, progress)
        python, notes = str(installation.python), installation.paths[0] / "notes"
        if not os.access(python, os.X_OK):
            raise KvspecError(f"{python} is gone; run `kvspec engines remove --all` to install afresh")
        paths += installation.paths
        environment["PYTHONDONTWRITEBYTECODE"] = ""
    own_python = not engine.version and not engine.python
    inherited = sys.path if own_python else filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    paths += (Path(entry).absolute() for entry in inherited)
    environment |= {"VLLM_CACHE_ROOT": str(notes), "VLLM_CONFIG_ROOT": str(notes)}
    return Launch(python, "kvspec.engines.vllm.adapter", paths, environment, ENTRY_POINTS)
