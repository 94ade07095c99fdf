"""vllm-ascend as an Engine."""

from dataclasses import replace
from importlib.metadata import distributions
from importlib.util import find_spec
from math import ceil
from pkgutil import resolve_name
from typing import Any

from kvspec.engines.ascend import schedulers
from kvspec.engines.ascend.patches import apply_patches, package_folder
from kvspec.engines.ascend.schedulers import BALANCE, DYNAMIC_BATCH, NEEDS, PREFILL_FIRST, RECOMPUTE
from kvspec.engines.names import EngineName
from kvspec.engines.plugins import explained
from kvspec.engines.vllm import adapter, front_end, hooks
from kvspec.engines.vllm.classes import is_a
from kvspec.engines.vllm.instance import VllmInstance
from kvspec.engines.worker.stubs import stub
from kvspec.spec.arithmetic import Blocks
from kvspec.spec.config import Config
from kvspec.spec.errors import KvspecError, Unsupported
from kvspec.spec.trace import Trace

_stock_watermark, _stock_reset = hooks.watermark, front_end.reset_prefix_cache


class Adapter(adapter.Adapter):
    def __init__(self, engine: EngineName) -> None:
        left_out = apply_patches()
        self.classes = schedulers.scheduler_classes(package_folder())
        self.picked = "" if "." in engine.scheduler else engine.scheduler
        twins = schedulers.async_twins(self.classes).values()
        names = [name for name in self.classes if name not in twins]
        if self.picked:
            self._require(self.picked, names)
        hooks.watermark, hooks.returns_victims = _watermark, _returns_victims
        front_end.reset_prefix_cache = _reset_prefix_cache
        super().__init__(replace(engine, scheduler="") if self.picked else engine)
        self.description = f"vllm-ascend {_version(engine)} on {self.description}"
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

    def start(self, config: Config, trace: Trace) -> VllmInstance:
        instance = super().start(config, trace)
        if all(getattr(instance.core.scheduler, name, False) for name in ("is_kv_producer", "is_hybrid_model")):
            raise Unsupported(
                "by design, this producer leaves the last token of a hybrid model's prompt to the consumer"
            )
        return instance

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


def _version(engine: EngineName) -> str:
    beside = distributions(name="vllm-ascend", path=[str(package_folder().parent)])
    is_the_release = package_folder().parent not in engine.paths
    return next((each.version for each in beside), engine.version * is_the_release or "from source")


def _watermark(core: Any) -> tuple[Blocks, bool]:
    settings = core.scheduler.scheduler_config
    if not is_a(core.scheduler, PREFILL_FIRST) or settings.chunked_prefill_enabled:
        return _stock_watermark(core)
    return ceil(core.scheduler.kv_cache_config.num_blocks * getattr(settings, "watermark", 0.01)), False


def _returns_victims(core: Any) -> bool:
    transfer = core.vllm_config.kv_transfer_config
    return is_a(core.scheduler, RECOMPUTE) and transfer is not None and not transfer.is_kv_producer


def _reset_prefix_cache(core: Any, preempt: bool) -> bool:
    try:
        return _stock_reset(core, preempt)
    except RuntimeError as error:
        # This is how a producer declines, as it never preempts.
        if "preemption is disabled" not in str(error):
            raise
        return False
