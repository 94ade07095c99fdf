"""Calls vllm-gaudi's own bucketing code as its model runner does, with no device and no vLLM."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from inspect import signature
from math import prod
from pathlib import Path
from traceback import extract_tb
from types import SimpleNamespace
from typing import Any

from kvspec.buckets.spec.config import BucketConfig, Strategy
from kvspec.buckets.spec.engine import Warmed
from kvspec.buckets.spec.listing import require_few
from kvspec.buckets.spec.ranges import DIMENSIONS, Dimension, Range
from kvspec.buckets.spec.shapes import PHASES, Phase, Shape
from kvspec.spec.errors import KvspecError, Refused, Unsupported

Find = Callable[[Phase, Shape], Shape]

_CLASSES: dict[str, Strategy] = {
    "ExponentialBucketingStrategy": "exponential",
    "LinearBucketingStrategy": "linear",
    "PaddingAwareBucketingStrategy": "padding-aware",
}
_SWITCHES = {
    "exponential": {"VLLM_BUCKETING_STRATEGY": "exp", "VLLM_EXPONENTIAL_BUCKETING": "true"},
    "linear": {"VLLM_BUCKETING_STRATEGY": "lin", "VLLM_EXPONENTIAL_BUCKETING": "false"},
    # Older commits read only the second variable, and in newer ones it overrides the first.
    "padding-aware": {"VLLM_BUCKETING_STRATEGY": "pad"},
}
_ADDED_LATER = {
    "initialize": {"mamba_chunk_size", "mamba_chunk_size_is_explicit"},
    "get_decode_cfgs": {"skip_decode_block_clamp"},
}


class Bucketing:
    def __init__(self) -> None:
        if (package := find_spec("vllm_gaudi")) is None:
            raise ModuleNotFoundError("no module named vllm_gaudi")
        # The package's __init__ registers the platform, which needs the device. So it is not run.
        sys.modules["vllm_gaudi"] = module_from_spec(package)
        sys.modules["vllm"] = None  # type: ignore[assignment]
        logging.disable()
        self.runtime, self.environment, self.common = (
            import_module(f"vllm_gaudi.extension.{name}") for name in ("runtime", "environment", "bucketing.common")
        )
        self.last: tuple[BucketConfig, Warmed, Find] | None = None
        self._configure(BucketConfig(), {})
        self.default_strategy = _CLASSES[type(self.common.HPUBucketingManager().get_bucketing_strategy()).__name__]

    def warm_up(self, config: BucketConfig) -> tuple[Warmed, Find]:
        if self.last is None or self.last[0] != config:
            self.last = None
            with _own_errors_disowned():
                self.last = config, *self._generate(config)
        return self.last[1:]

    def _generate(self, config: BucketConfig) -> tuple[Warmed, Find]:
        manager = self._manager(config)
        ranges = {} if config.bucket_file else _declared_ranges(manager, config)
        manager.generate_prompt_buckets()
        manager.generate_decode_buckets()
        prompts, decodes = list(manager.prompt_buckets), list(manager.decode_buckets)

        def find(phase: Phase, shape: Shape) -> Shape:
            # A miss adds a bucket, which the next lookup must not see.
            manager.prompt_buckets, manager.decode_buckets = prompts.copy(), decodes.copy()
            with _own_errors_disowned():
                if phase == "prompt":
                    return _shape(manager.find_prompt_bucket(*shape))
                return _shape(manager.find_decode_bucket(shape.sequences, shape.blocks))

        return Warmed({"prompt": sorted(map(_shape, prompts)), "decode": sorted(map(_shape, decodes))}, ranges), find

    def _manager(self, config: BucketConfig) -> Any:
        variables = _SWITCHES[config.strategy] | {name: str(value) for name, value in config.variables.items()}
        if config.bucket_file:
            if not find_spec("vllm_gaudi.extension.bucketing.file_strategy"):
                raise Unsupported("this commit reads no bucket file")
            Path("buckets.txt").write_text(config.bucket_file, encoding="utf-8")
            variables["VLLM_BUCKETING_FROM_FILE"] = "buckets.txt"
        self._configure(config, variables)
        manager = self.common.HPUBucketingManager()
        if not config.bucket_file and _CLASSES.get(type(manager.get_bucketing_strategy()).__name__) != config.strategy:
            raise Unsupported(f"this commit has no {config.strategy} strategy")
        try:
            _call(manager.initialize, config)
        except ValueError as error:
            raise Refused(error) from error
        manager.num_hpu_blocks, manager.skip_decode_block_clamp = config.pool_blocks, bool(config.mamba_chunk)
        return manager

    def _configure(self, config: BucketConfig, variables: dict[str, str]) -> None:
        for name in [name for name in os.environ if name.startswith(("VLLM_", "PT_HPU_"))]:
            del os.environ[name]
        os.environ.update(variables, VLLM_CONTIGUOUS_PA=str(config.contiguous).lower())
        vars(self.runtime)["RUNTIME_CONFIG"] = None
        model = SimpleNamespace(model_type="granitemoehybrid" if config.mamba_chunk else "llama")
        cache = SimpleNamespace(enable_prefix_caching=config.prefix_cache)
        self.environment.set_vllm_config(SimpleNamespace(model_config=model, cache_config=cache))


def _declared_ranges(manager: Any, config: BucketConfig) -> dict[Dimension, Range]:
    """Those with limits on padding. On the way, it refuses a grid that would take too long to build."""
    strategy = manager.get_bucketing_strategy()
    ranges: dict[Dimension, Range] = {}
    for phase in PHASES:
        settings = dict(zip(Shape._fields, _call(getattr(strategy, f"get_{phase}_cfgs"), config), strict=True))
        require_few(max(maximum // max(step, 1) for _, step, maximum, *_ in settings.values()))
        require_few(prod(len(strategy.get_range(each)) for each in settings.values()))
        ranges |= {
            name: Range(*settings[field]) for field, name in DIMENSIONS[phase].items() if len(settings[field]) == 5
        }
    return ranges


def _call(function: Callable[..., Any], config: BucketConfig) -> Any:
    """With those arguments that it takes at this commit."""
    arguments = {
        "max_num_seqs": config.max_running,
        "max_num_prefill_seqs": config.max_prompts,
        "block_size": config.block_size,
        "max_num_batched_tokens": config.token_budget,
        "max_model_len": config.max_model_len,
        "max_blocks": config.pool_blocks,
        "mamba_chunk_size": config.mamba_chunk,
        "mamba_chunk_size_is_explicit": bool(config.mamba_chunk),
        "skip_decode_block_clamp": bool(config.mamba_chunk),
        "is_hybrid": bool(config.mamba_chunk),
    }
    taken = signature(function).parameters.keys()
    # An older commit lacks some of these. One that also takes a name which is not known here has renamed it.
    missing = _ADDED_LATER.get(function.__name__, set()) - taken
    unknown = taken - {*arguments, "num_speculative_tokens"}
    if missing and unknown:
        raise TypeError(f"{function.__name__} takes {min(unknown)}, and no {min(missing)}")
    return function(**{name: arguments[name] for name in taken if name in arguments})


def _shape(bucket: Any) -> Shape:
    return Shape(*map(int, bucket))


@contextmanager
def _own_errors_disowned() -> Iterator[None]:
    """A call that no longer fits the plugin, or a package that is missing here, is no fault of the plugin."""
    try:
        yield
    except (Refused, Unsupported, KvspecError):
        raise
    except Exception as error:
        if isinstance(error, ImportError) or extract_tb(error.__traceback__)[-1].filename == __file__:
            raise KvspecError(f"kvspec cannot drive this vllm-gaudi: {type(error).__name__}: {error}") from error
        raise
