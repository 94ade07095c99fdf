"""A Config as SGLang's command line, and the tiny model that goes with it."""

import json
from pathlib import Path
from tempfile import mkdtemp

from kvspec.engines.arguments import SGLANG, scenario_arguments
from kvspec.harness.fake_model import VOCABULARY
from kvspec.harness.recorder import require_only
from kvspec.spec.arithmetic import round_up, tokens_in
from kvspec.spec.config import Config
from kvspec.spec.errors import Unsupported

MODELS = [("full",), ("full", "window"), ("full", "mamba")]
FLAG_NAMES = {
    "block_size": "--page-size",
    "max_model_len": "--context-length",
    "token_budget": "--chunked-prefill-size",
    "max_running": "--max-running-requests",
    "chunked_prefill": "chunked prefill",
    "prefix_cache": "the radix cache",
    "priority": "--enable-priority-scheduling",
    "async_steps": "the overlap schedule",
}
DRIVEN_FLAGS = (
    *FLAG_NAMES.values(),
    *("--max-total-tokens", "--max-prefill-tokens", "--disable-radix-cache", "--disable-overlap-schedule"),
    "--schedule-low-priority-values-first",
)

_ON_A_CPU = {
    "--device": "cpu",
    "--load-format": "dummy",
    "--skip-tokenizer-init": "",
    "--sampling-backend": "pytorch",
    "--grammar-backend": "none",
    "--mem-fraction-static": "0.5",
    "--nccl-port": "1",
    "--random-seed": "0",
    "--log-level": "error",
    "--watchdog-timeout": "1000000",
}
_SIZE = 64
_LAYERS = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    **dict.fromkeys(("hidden_size", "intermediate_size", "head_dim"), _SIZE),
    **dict.fromkeys(("num_attention_heads", "num_key_value_heads"), 1),
    "num_hidden_layers": 2,
    "vocab_size": VOCABULARY,
    "eos_token_id": VOCABULARY - 1,
    "torch_dtype": "bfloat16",
}
_WINDOW = {
    "architectures": ["GptOssForCausalLM"],
    "model_type": "gpt_oss",
    "layer_types": ["sliding_attention", "full_attention"],
    "num_local_experts": 2,
    "num_experts_per_tok": 1,
    "swiglu_limit": 7.0,
    # By default it would build a table for 131,072 positions at each start.
    "rope_parameters": {"rope_type": "default", "rope_theta": 10000.0},
}
_MAMBA = {
    "architectures": ["Qwen3NextForCausalLM"],
    "model_type": "qwen3_next",
    "full_attention_interval": 2,
    **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads", "num_experts_per_tok"), 1),
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 32),
    **dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size"), _SIZE),
    "num_experts": 2,
}


def flags_of(config: Config) -> dict[str, str]:
    """All but the model's folder. A switch has the value ""."""
    require_only(config, "chunked_prefill", "prefix_cache", "priority", "async_steps", "engine_args")
    kinds = tuple(group.kind for group in config.groups)
    if kinds not in MODELS or config.groups[-1].span == 1:
        raise Unsupported("SGLang is driven with a full group, and at most a window of 2 or more or a Mamba group")
    page = config.block_size
    if "mamba" in kinds and config.prefix_cache and (config.async_steps or page > 1):
        raise Unsupported("cached Mamba states with overlap or pages need the strategy extra_buffer, and that a GPU")
    # SGLang refuses a chunk that is not whole pages, and lets a whole prompt pass any budget.
    tokens = config.token_budget if config.chunked_prefill else max(config.token_budget, config.max_model_len)
    budget = str(round_up(tokens, page))
    flags = _ON_A_CPU | {
        # GPT-OSS refuses torch_native by name, and intel_amx falls back to it.
        "--attention-backend": "intel_amx" if "window" in kinds else "torch_native",
        "--max-total-tokens": str(tokens_in(config.pool_blocks, page)),
        **{FLAG_NAMES[knob]: str(getattr(config, knob)) for knob in ("block_size", "max_model_len", "max_running")},
        "--chunked-prefill-size": budget if config.chunked_prefill else "-1",
    }
    switches = {
        "--disable-radix-cache": not config.prefix_cache,
        "--disable-overlap-schedule": not config.async_steps,
        "--enable-priority-scheduling": config.priority,
        "--schedule-low-priority-values-first": config.priority,
    }
    flags |= {flag: "" for flag, is_on in switches.items() if is_on}
    if not config.chunked_prefill:
        flags["--max-prefill-tokens"] = budget
    if "mamba" in kinds:
        # Otherwise this pool would take half of the machine's memory.
        flags |= {"--max-mamba-cache-size": str(5 * config.max_running), "--mamba-ssm-dtype": "float32"}
    return flags | scenario_arguments(config, SGLANG)


def model_folder(config: Config) -> str:
    last = config.groups[-1]
    family = {"full": {}, "window": _WINDOW | {"sliding_window": last.span}, "mamba": _MAMBA}[last.kind]
    length = {"max_position_embeddings": config.max_model_len}
    folder = Path(mkdtemp())
    (folder / "config.json").write_text(json.dumps(_LAYERS | family | length))
    (folder / "generation_config.json").write_text("{}")
    return str(folder)
