"""The scheduler classes of a vllm-ascend release, and which of them a config gets."""

import ast
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

from kvspec.spec.config import Config
from kvspec.spec.errors import Unsupported

PREFILL_FIRST, RECOMPUTE, BALANCE = "AscendScheduler", "RecomputeScheduler", "BalanceScheduler"
DYNAMIC_BATCH = "SchedulerDynamicBatch"

NEEDS = {
    DYNAMIC_BATCH: "its budgets come from a table of timings on the device",
    "ProfilingChunkScheduler": "it sizes chunks by timing the device",
    BALANCE: "it balances the ranks of data parallelism",
}
"""Why a class cannot do here what it is for."""


def scheduler_classes(root: Path) -> dict[str, str]:
    """Full names by short ones, read from the source, since a class may not be importable."""
    found = {}
    for file in sorted([*root.glob("core/*sched*.py"), *root.glob("patch/platform/*sched*.py")]):
        module = ".".join(file.relative_to(root.parent).with_suffix("").parts)
        for node in ast.parse(file.read_bytes()).body:
            if isinstance(node, ast.ClassDef) and any(map(_is_a_scheduler, node.bases)):
                found[node.name] = f"{module}.{node.name}"
    return found


def _is_a_scheduler(base: ast.expr) -> bool:
    return ast.unparse(base).endswith(("Scheduler", "SchedulerInterface"))


def async_twins(classes: dict[str, str]) -> dict[str, str]:
    twins = {name.replace("Async", ""): name for name in classes if "Async" in name}
    return {name: twin for name, twin in twins.items() if name in classes}


def default_class() -> str:
    """Some releases put a class of their own in the place of vLLM's."""
    return str(resolve_name("vllm.v1.core.sched.scheduler:Scheduler").__name__)


def class_for(config: Config, classes: dict[str, str]) -> str:
    """AscendScheduler acts only on whole prompts. RecomputeScheduler is for consumers, but runs on any config."""
    if PREFILL_FIRST in classes and not (config.chunked_prefill and RECOMPUTE in classes):
        return PREFILL_FIRST
    if RECOMPUTE in classes and (config.connector == "consumer" or default_class() not in classes):
        return RECOMPUTE
    return default_class()


def switch_on(name: str, classes: dict[str, str], config: Config, settings: Any) -> None:
    """Changes vLLM's config as the plugin's platform does. That class itself needs the device."""
    if name == PREFILL_FIRST:
        # vLLM hears of media only later, and this config has a rule on them.
        settings.scheduler_config.is_multimodal_model = bool(config.media_size)
        options = SimpleNamespace(enable_chunked_prefill=config.chunked_prefill)
        derive = resolve_name("vllm_ascend.core.schedule_config:AscendSchedulerConfig").initialize_from_config
        settings.scheduler_config = derive(settings.scheduler_config, options)
    elif name == RECOMPUTE:
        settings.scheduler_config = _recompute_config(settings)
    elif name != default_class():
        twin = async_twins(classes).get(name, name)
        settings.scheduler_config.scheduler_cls = classes[twin if config.async_steps else name]
    if name == DYNAMIC_BATCH:
        if not config.chunked_prefill:
            raise Unsupported(f"{name} runs with chunked prefill on regardless")
        settings.scheduler_config.SLO_limits_for_dynamic_batch = -1


def _recompute_config(settings: Any) -> Any:
    module = import_module("vllm_ascend.core.recompute_scheduler")
    if hasattr(module, "RecomputeSchedulerConfig"):
        return module.RecomputeSchedulerConfig.initialize_from_config(settings)
    older = resolve_name("vllm_ascend.core.recompute_schedule_config:RecomputeSchedulerConfig")
    return older.initialize_from_config(settings.scheduler_config)
