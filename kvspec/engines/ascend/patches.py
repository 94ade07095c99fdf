"""Applies vllm-ascend's patches to vLLM's scheduler and cache manager, and leaves out those for the device."""

import re
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

from kvspec.engines.worker.stubs import stub

_PACKAGE = "vllm_ascend.patch.platform"
_CONCERNS_SCHEDULING = re.compile(r"\bvllm\.v1\.core\b|\bVllmConfig\.use_v2_model_runner\b")


def apply_patches(root: Path) -> list[str]:
    """The plugin's own code decides which apply, and in what order. Returns those that it chose in vain."""
    stub("torch_npu", "torchair", "torch.npu", "vllm_ascend.patch.worker")
    import_module("torch.npu")
    if not (root / "_build_info.py").exists():
        # A build writes this file. These are the values of the published wheels.
        sys.modules["vllm_ascend._build_info"] = built = ModuleType("vllm_ascend._build_info")
        vars(built).update(__device_type__="A2", __soc_version__="ASCEND910B1")
    left_out = [
        ".".join(file.relative_to(root.parent).with_suffix("").parts)
        for file in sorted((root / "patch" / "platform").rglob("patch_*.py"))
        if not _CONCERNS_SCHEDULING.search(file.read_text(encoding="utf-8"))
    ]
    stub(*left_out)
    import_module(_PACKAGE)
    return [name.rpartition(".")[2] for name in left_out if name in sys.modules]
