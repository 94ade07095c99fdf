"""What the workers of all engines start with."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from kvspec.engines.install.releases import Installation
from kvspec.engines.names import EngineName
from kvspec.engines.process import Launch
from kvspec.spec.errors import KvspecError

OFFLINE = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "TRANSFORMERS_VERBOSITY": "error",
    "TOKENIZERS_PARALLELISM": "false",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


def plain_launch(
    engine: EngineName,
    adapter_module: str,
    installation: Installation | None,
    environment: Mapping[str, str],
    entry_points: str = "",
) -> Launch:
    """Without an installation, the engine is the one that the user's Python imports."""
    python, paths, variables = engine.python or sys.executable, list(engine.paths), {**environment, **OFFLINE}
    if installation:
        python = str(installation.python)
        if not os.access(python, os.X_OK):
            raise KvspecError(f"{python} is gone; run `kvspec engines remove --all` to install afresh")
        paths += installation.paths
        variables["PYTHONDONTWRITEBYTECODE"] = ""
    own_python = not installation and not engine.python
    inherited = sys.path if own_python else filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    paths += (Path(entry).absolute() for entry in inherited)
    return Launch(python, adapter_module, paths, variables, entry_points)
