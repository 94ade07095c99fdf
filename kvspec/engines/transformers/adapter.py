"""transformers as an Engine: its own manager, schedulers, cache and offloading, on a tiny model."""

import json
from dataclasses import fields
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
import transformers
from transformers import ContinuousBatchingConfig, GenerationConfig, Qwen2Config, Qwen2ForCausalLM

from kvspec.engines.arguments import TRANSFORMERS, scenario_arguments
from kvspec.engines.inspection import left_alone
from kvspec.engines.names import EngineName
from kvspec.engines.transformers.instance import FLAG_NAMES, HEAD_SIZE, TransformersInstance
from kvspec.engines.worker.seam import Seam, plain
from kvspec.harness.fake_model import VOCABULARY
from kvspec.harness.recorder import require_only
from kvspec.spec.arithmetic import blocks_for
from kvspec.spec.config import Config
from kvspec.spec.errors import Refused, Unsupported
from kvspec.spec.sizes import ARGUMENT, KINDS, Sizes
from kvspec.spec.trace import Trace

_LAYER_TYPES = {"full": "full_attention", "window": "sliding_attention"}
_MODELS = [("full",), ("window",), ("full", "window")]
_SIZES: Sizes = {
    KINDS: _MODELS,
    "block_size": [4, 4, 8, 16],
    "chunked_prefill": [True],
    "long_prefill_threshold": [0],
    "reserve_full_prompt": [False],
    "pool_override": [0],
    "salt": [""],
    f"{ARGUMENT}scheduler_type": [None, "prefill_first"],
    f"{ARGUMENT}safety_margin": [None, None, "0", "0.5"],
    # In GiB: room for a few blocks, and for all.
    f"{ARGUMENT}cpu_offload_space": [None, None, "0.00001", "0.001"],
}
_SETTINGS = dict.fromkeys(each.name for each in fields(ContinuousBatchingConfig)).keys()
_DRIVEN = {*FLAG_NAMES.values(), "num_blocks", *(key.removeprefix(ARGUMENT) for key in _SIZES if ARGUMENT in key)}
_NOT_CHECKED = (
    "async batching, the decode fast path, forks of a request, and groups with several layers",
    *left_alone("scheduler settings", _SETTINGS, _DRIVEN),
)


class Adapter(Seam):
    sizes = _SIZES
    covered_modules = tuple(f"transformers.generation.continuous_batching.{name}" for name in ("scheduler", "cache"))

    def __init__(self, engine: EngineName) -> None:
        self.version = transformers.__version__
        self.description = f"transformers {self.version}"

    def start(self, config: Config, trace: Trace) -> TransformersInstance:
        require_only(config, "prefix_cache", "engine_args")
        if tuple(group.kind for group in config.groups) not in _MODELS or config.groups[-1].span == 1:
            raise Unsupported("transformers is driven with a full group, a window of 2 or more, or one of each")
        settings = _settings(config)
        try:
            manager = _model(config).init_continuous_batching(
                generation_config=GenerationConfig(do_sample=False, eos_token_id=-1),
                continuous_batching_config=ContinuousBatchingConfig(**settings),
            )
            with patch.object(torch, "empty", partial(_unpinned, torch.empty)):
                manager.warmup()
        except Exception as error:
            self.disown(error)
            raise Refused(plain(error)) from error
        return TransformersInstance(config, manager, trace, _NOT_CHECKED)


def _settings(config: Config) -> dict[str, Any]:
    further = scenario_arguments(config, TRANSFORMERS)
    if lacking := further.keys() - _SETTINGS - _DRIVEN:
        raise Unsupported(f"ContinuousBatchingConfig has no {min(lacking)}")
    knobs = ("block_size", "token_budget", "max_running", "prefix_cache")
    return {
        **{FLAG_NAMES[knob]: getattr(config, knob) for knob in knobs},
        # It makes this many for each group, in one pool.
        "num_blocks": blocks_for(int(config.pool_blocks), len(config.groups)),
        **{name: _value(text) for name, text in further.items()},
    }


def _value(text: str) -> object:
    try:
        return json.loads(text or "true")
    except ValueError:
        return text


def _model(config: Config) -> Any:
    window = config.groups[-1].span
    description = Qwen2Config(
        vocab_size=VOCABULARY,
        hidden_size=HEAD_SIZE,
        intermediate_size=HEAD_SIZE,
        num_hidden_layers=len(config.groups),
        num_attention_heads=1,
        num_key_value_heads=1,
        layer_types=[_LAYER_TYPES[group.kind] for group in config.groups],
        sliding_window=window or None,
        use_sliding_window=bool(window),
        attn_implementation="sdpa",
    )
    return Qwen2ForCausalLM(description)


def _unpinned(empty: Any, *args: Any, pin_memory: bool = False, **kwargs: Any) -> Any:
    """Only a GPU's driver can pin the host memory that offloading asks for."""
    return empty(*args, **kwargs)
