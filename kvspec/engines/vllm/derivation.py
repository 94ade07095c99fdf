"""The Config that a launch amounts to. The release settles the limits, groups the layers and sizes the pool."""

import re
from bisect import bisect_right
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any
from unittest.mock import patch

from vllm.v1.core import kv_cache_utils

from kvspec.engines.inquiries import Derive, Derived, NotDerived
from kvspec.engines.inspection import is_a
from kvspec.engines.vllm import allocator, caches, limits, media, startup
from kvspec.engines.vllm.executor import Executor
from kvspec.engines.vllm.models import Layer
from kvspec.engines.vllm.real_model import drafter_of, real_layers, stated_media_size, takes_media
from kvspec.engines.vllm.real_settings import engine_arguments, real_config
from kvspec.engines.worker.seam import plain
from kvspec.spec.arithmetic import Blocks, Tokens, blocks_for
from kvspec.spec.config import MAX_BLOCKS, Config, Group
from kvspec.spec.errors import Unsupported

_NOT_THE_FLAGS = ("failed to be inspected", "VLLM_USE_V1", "No module named", "not installed", "is required for")
"""Errors that speak of this machine, or of a launch that would fall back to the engine V0."""
_ASSUMED_MEDIA_SIZE = 2048
_AMPLE_TOKENS = 2**16
"""An ample pool holds two requests of this length, or of the model length if that is more."""


def derive(question: Derive, stand_in: Callable[[Config], Any]) -> Derived | NotDerived:
    """`stand_in` gives the release's config for a Config, on the tiny model that scenarios run on."""
    arguments = None
    try:
        arguments = engine_arguments(question)
        real = real_config(arguments, question)
    except Exception as error:
        is_refusal = not isinstance(error, ImportError) and not any(sign in str(error) for sign in _NOT_THE_FLAGS)
        return NotDerived(plain(error), is_refusal, getattr(arguments, "max_num_batched_tokens", 0) or 0)
    try:
        layers = real_layers(real)
        config = _config(real, layers, question.media_size)
        sizing = _Sizing(config, layers, stand_in)
        blocks = sizing.blocks(question)
    except Exception as error:
        return NotDerived(plain(error))
    override = question.settings.get("num_gpu_blocks_override") or 0
    fits_itself = question.settings.get("max_model_len") == -1
    try:
        core = sizing.start(blocks, override, fits_itself)
    except Exception as error:
        return NotDerived(plain(error), True, config.token_budget)
    length = core.vllm_config.model_config.max_model_len
    config = replace(config, groups=sizing.groups, pool_blocks=blocks, pool_override=override, max_model_len=length)
    is_guess = bool(config.media_size) and not question.media_size and not stated_media_size(real.model_config)
    return Derived(config, sizing.block_bytes, _assumed(real, config, question, is_guess), is_guess)


def _config(real: Any, layers: dict[str, Layer], media_size: Tokens) -> Config:
    """With one group of each kind."""
    model, scheduler = real.model_config, real.scheduler_config
    is_cross, has_media = model.is_encoder_decoder, takes_media(model)
    # An item that stays whole is refused if it exceeds the budget, which a guess must not bring about.
    most = scheduler.max_num_batched_tokens // 2 if scheduler.disable_chunked_mm_input else model.max_model_len
    assumed_size = min(_ASSUMED_MEDIA_SIZE, model.max_model_len, most)
    return Config(
        groups=tuple(dict.fromkeys(layer.group for layer in layers.values())),
        block_size=real.cache_config.block_size,
        max_model_len=model.max_model_len,
        token_budget=scheduler.max_num_batched_tokens,
        max_running=scheduler.max_num_seqs,
        chunked_prefill=bool(scheduler.enable_chunked_prefill),
        long_prefill_threshold=scheduler.long_prefill_token_threshold,
        reserve_full_prompt=getattr(scheduler, "scheduler_reserve_full_isl", False),
        prefix_cache=_caches_prefixes(real, layers),
        priority=scheduler.policy == "priority",
        async_steps=bool(getattr(scheduler, "async_scheduling", False)),
        drafter=drafter_of(real),
        drafts=limits.drafts(real),
        watermark_percent=round(100 * getattr(scheduler, "watermark", 0)),
        encoder="cross" if is_cross else "prompt" if has_media else "none",
        media_size=(media_size or stated_media_size(model) or assumed_size or 1) if is_cross or has_media else 0,
        whole_media=has_media and not is_cross and scheduler.disable_chunked_mm_input,
        max_adapters=real.lora_config.max_loras if real.lora_config else 0,
        pooling=model.runner_type == "pooling",
        pipeline_stages=real.parallel_config.pipeline_parallel_size,
        engine_args={"--disable-hybrid-kv-cache-manager": ""} if scheduler.disable_hybrid_kv_cache_manager else {},
    )


def _caches_prefixes(real: Any, layers: dict[str, Layer]) -> bool:
    is_on = bool(real.cache_config.enable_prefix_caching)
    # Later releases have no modes, and always align.
    mode = getattr(real.cache_config, "mamba_cache_mode", "align")
    if is_on and mode != "align" and any(layer.kind == "mamba" for layer in layers.values()):
        raise Unsupported(f"this launch caches Mamba states in the mode {mode!r}, and only 'align' is driven")
    return is_on


def _assumed(real: Any, config: Config, question: Derive, is_media_guess: bool) -> tuple[str, ...]:
    kernels = "FlashMLA" if real.model_config.use_mla else "FlashAttention"
    assumed = {
        f"the attention kernels take {kernels}'s block sizes": "block_size" not in question.settings,
        f"the largest media item has {config.media_size} tokens (--media-tokens)": is_media_guess,
        "all attention layers have the same shape": config.lookahead or len(set(config.groups)) > 1,
    }
    return tuple(text for text, applies in assumed.items() if applies)


class _Reported(BaseException):
    """Ends a start-up as soon as it has logged the size of its pool."""


class _Listener:
    def __getattr__(self, level: str) -> Callable[..., None]:
        def log(message: str, *values: object, **_: object) -> None:
            if size := re.search(r"KV cache size: ([\d,]+) tokens", message % values if values else ""):
                raise _Reported(int(size[1].replace(",", "")))

        return log


class _Sizing:
    """Starts the release's engine core on the real model's layers."""

    def __init__(self, config: Config, layers: dict[str, Layer], stand_in: Callable[[Config], Any]) -> None:
        self.config, self.layers, self.stand_in = config, layers, stand_in
        page = int(config.block_size) * next(iter(layers.values())).token_bytes
        columns = blocks_for(max(config.max_model_len, _AMPLE_TOKENS), config.block_size) + config.drafts + 8
        self.ample_bytes = 2 * len(layers) * columns * page
        core = self._core(self.ample_bytes)
        self.ample = min(allocator.block_pool(core).num_gpu_blocks, MAX_BLOCKS)
        names, managers = caches.group_layers(core), caches.group_managers(core)
        self.block_bytes = page * max(map(len, names))
        self.groups = tuple(
            Group("full") if is_a(manager, "FullAttentionManager") else layers[group[0]].group
            for group, manager in zip(names, managers, strict=True)
            if not is_a(manager, "CrossAttentionManager")
        )

    def blocks(self, question: Derive) -> Blocks:
        room = question.room
        if room.blocks:
            return room.blocks
        if room.logged_tokens and not question.settings.get("num_gpu_blocks_override"):
            # Of the pools that would be logged alike, the largest, which raises no false alarm.
            return bisect_right(range(1, MAX_BLOCKS + 1), room.logged_tokens, key=self._logged_tokens) or 1
        return max(1, min(room.bytes // self.block_bytes, MAX_BLOCKS)) if room.bytes else self.ample

    def start(self, blocks: Blocks, override: Blocks, fits_itself: bool) -> Any:
        # A pool beyond ample changes no answer, and takes long to build.
        return self._core(min(blocks, self.ample) * self.block_bytes, min(override, self.ample), fits_itself)

    def _logged_tokens(self, blocks: Blocks) -> Tokens:
        try:
            with patch.object(kv_cache_utils, "logger", _Listener()):
                self._core(self.ample_bytes, blocks)
        except _Reported as report:
            return int(report.args[0])
        except ValueError:
            return 0
        raise Unsupported("this release does not log the size of its pool in tokens")

    def _core(self, memory: int, override: Blocks = 0, fits_itself: bool = False) -> Any:
        settings = self.stand_in(self.config)
        settings.cache_config.num_gpu_blocks_override = override or None
        if fits_itself:
            settings.model_config.original_max_model_len = -1

        def executor(vllm_config: Any) -> Executor:
            made: Executor = startup.executor_class(Executor)(self.config, vllm_config, lambda step: ({}, {}))
            made.layers, made.memory = self.layers, memory
            return made

        with media.declaring_media(self.config.media_size) if self.config.media_size else nullcontext():
            return startup.new_core(settings, executor)
