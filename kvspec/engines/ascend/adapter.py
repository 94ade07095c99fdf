"""vllm-ascend as an Engine."""

from dataclasses import replace
from importlib.metadata import distributions
from importlib.util import find_spec
from math import ceil
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from kvspec.engines.ascend import schedulers
from kvspec.engines.ascend.patches import apply_patches
from kvspec.engines.ascend.schedulers import BALANCE, DYNAMIC_BATCH, NEEDS, PREFILL_FIRST, RECOMPUTE
from kvspec.engines.inspection import is_a, package_folder
from kvspec.engines.names import EngineName
from kvspec.engines.plugins import explained
from kvspec.engines.vllm import adapter, limits
from kvspec.engines.vllm.instance import VllmInstance
from kvspec.engines.worker.stubs import stub
from kvspec.spec.arithmetic import Blocks
from kvspec.spec.config import SENDERS, Config
from kvspec.spec.errors import KvspecError, Unsupported
from kvspec.spec.scenario import Add

_stock_watermark = limits.watermark
_WATERMARK = 0.01
"""AscendScheduler's share of the pool. No setting changes it."""


class Instance(VllmInstance):
    def add(self, request: Add, time: int) -> None:
        super().add(request, time)
        if self.layout.has_states and self.layout.connector in SENDERS and is_a(self.core.scheduler, RECOMPUTE):
            taken = self.core.scheduler.requests[request.request]
            if taken.num_prompt_tokens == request.prompt_length - 1:
                raise Unsupported(
                    "by design, this producer leaves the last token of a hybrid model's prompt to the consumer"
                )


class Adapter(adapter.Adapter):
    instance_class = Instance

    def __init__(self, engine: EngineName) -> None:
        root = package_folder("vllm_ascend")
        left_out = apply_patches(root)
        self.classes = schedulers.scheduler_classes(root)
        self.picked = "" if "." in engine.scheduler else engine.scheduler
        twins = schedulers.async_twins(self.classes).values()
        names = [name for name in self.classes if name not in twins]
        if self.picked:
            self._require(self.picked, names)
        limits.watermark, limits.returns_victims = _watermark, _returns_victims
        super().__init__(replace(engine, scheduler="") if self.picked else engine)
        self.description = f"vllm-ascend {_version(engine, root.parent)} on {self.description}"
        chosen = {self._class_for(config) for config in _ONE_OF_EACH}
        if chosen == {PREFILL_FIRST}:
            self.sizes = {**self.sizes, "chunked_prefill": [False]}
        self.not_checked += [
            *(
                f"{name}: {NEEDS.get(name, 'it is off by default')}; scheduler={name} picks it"
                for name in names
                if name not in chosen and not engine.scheduler
            ),
            *(f"what {name} is for: {NEEDS[name]}" for name in NEEDS if name in chosen),
            f"vllm-ascend's platform class, its rules on configs, and its other patches: {', '.join(left_out)}",
        ]

    def configure(self, config: Config, settings: Any) -> EngineName:
        if not (name := self._class_for(config)):
            return self.engine
        schedulers.switch_on(name, self.classes, config, settings)
        return replace(self.engine, stock_policy=self.engine.stock_policy or name in (RECOMPUTE, BALANCE))

    def _class_for(self, config: Config) -> str:
        return "" if self.engine.scheduler else self.picked or schedulers.class_for(config, self.classes)

    def _require(self, name: str, names: list[str]) -> None:
        if name not in names:
            raise KvspecError(f"scheduler={name}: this vllm-ascend has {', '.join(names)}")
        if name == DYNAMIC_BATCH and not find_spec("pandas"):
            stub("pandas")  # It reads the table of timings with it.
        try:
            resolve_name(self.classes[name])
        except Exception as error:
            raise KvspecError(f"scheduler={name}: {explained(error)}") from error


_ONE_OF_EACH = (Config(), Config(chunked_prefill=False), Config(connector="consumer"))


def _version(engine: EngineName, site: Path) -> str:
    for installed in distributions(name="vllm-ascend", path=[str(site)]):
        return installed.version
    return engine.version if engine.version and site not in engine.paths else "from source"


def _watermark(core: Any) -> tuple[Blocks, bool]:
    settings = core.scheduler.scheduler_config
    if not is_a(core.scheduler, PREFILL_FIRST) or settings.chunked_prefill_enabled:
        return _stock_watermark(core)
    return ceil(core.scheduler.kv_cache_config.num_blocks * _WATERMARK), False


def _returns_victims(core: Any) -> bool:
    transfer = core.vllm_config.kv_transfer_config
    return is_a(core.scheduler, RECOMPUTE) and transfer is not None and not transfer.is_kv_producer
