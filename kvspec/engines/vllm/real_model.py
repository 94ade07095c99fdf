"""What a real model's `config.json` says of its layers, through the release's reading of it."""

from typing import Any

from kvspec.engines.vllm.models import Layer
from kvspec.spec.arithmetic import Tokens
from kvspec.spec.config import Group
from kvspec.spec.errors import Unsupported
from kvspec.spec.layout import Drafter

_STATE_LAYERS = ("mamba", "linear_attention", "conv", "hybrid")
_MEDIA_SIZE_KEYS = ("mm_tokens_per_image", "vision_soft_tokens_per_image", "image_seq_length")


def real_layers(config: Any) -> dict[str, Layer]:
    """Those of one GPU. A drafter's layers are taken to have the target's shape."""
    model, parallel, size = config.model_config, config.parallel_config, _token_bytes(config)
    groups = _hybrid(model, parallel) if model.is_hybrid or model.is_attention_free else _attention(config)
    layers = [Layer(group, False, token_bytes=size) for group in groups]
    if drafter_of(config) in ("eagle", "draft-model"):
        count = config.speculative_config.draft_model_config.get_num_layers(parallel)
        layers += [Layer(Group("full"), True, token_bytes=size)] * max(1, count)
    if model.is_encoder_decoder:
        layers += [Layer(Group("full"), False, stated_media_size(model), size)] * len(groups)
    return {f"model.layers.{index}.mixer": layer for index, layer in enumerate(layers)}


def drafter_of(config: Any) -> Drafter:
    """The kind that the scheduler treats in the same way."""
    method = config.speculative_config.method if config.speculative_config else None
    if method is None:
        return "none"
    if method in ("ngram", "medusa"):
        return "ngram"
    if method in ("eagle", "eagle3") or method.endswith("mtp"):
        return "eagle"
    if method == "draft_model":
        return "draft-model"
    raise Unsupported(f"drafts by the method {method} are not driven")


def takes_media(model: Any) -> bool:
    media = model.multimodal_config
    if media is None or getattr(media, "language_model_only", False):
        return False
    kinds = ["image"] * hasattr(model.hf_config, "vision_config") + ["audio"] * hasattr(model.hf_config, "audio_config")
    return any(map(media.get_limit_per_prompt, kinds or ["image", "audio"]))


def stated_media_size(model: Any) -> Tokens:
    """0 where it depends on the model's processor, which is code."""
    keys = ("max_source_positions",) if model.is_encoder_decoder else _MEDIA_SIZE_KEYS
    return next(filter(None, (getattr(model.hf_config, key, 0) for key in keys)), 0)


def _token_bytes(config: Any) -> int:
    model, cached_as = config.model_config, config.cache_config.cache_dtype
    if model.is_attention_free:
        return Layer.token_bytes
    if cached_as not in ("auto", "bfloat16", "float16") and not cached_as.startswith("fp8"):
        raise Unsupported(f"the size of a block under --kv-cache-dtype {cached_as} is not known")
    width = model.dtype.itemsize if cached_as == "auto" else 1 if cached_as.startswith("fp8") else 2
    vectors = 1 if model.use_mla else 2
    return int(vectors * model.get_num_kv_heads(config.parallel_config) * model.get_head_size() * width)


def _attention(config: Any) -> list[Group]:
    model, text = config.model_config, config.model_config.hf_text_config
    count = model.get_num_layers(config.parallel_config)
    if model.is_encoder_decoder:
        count = getattr(text, "decoder_layers", count)
    if getattr(text, "compress_ratios", None):
        raise Unsupported("compressed attention layers are not driven")
    types = getattr(text, "layer_types", None) or ["sliding_attention"] * count
    window = None if model.disable_sliding_window else getattr(text, "sliding_window", None)
    window = window or getattr(text, "interleaved_sliding_window", None)
    chunk = getattr(text, "attention_chunk_size", None)
    groups = {
        **dict.fromkeys(("full_attention", "attention", "deepseek_sparse_attention"), Group("full")),
        "sliding_attention": Group("window", window) if isinstance(window, int) else Group("full"),
        "chunked_attention": Group("chunked-local", chunk) if chunk else Group("full"),
    }
    if unknown := set(types) - groups.keys():
        raise Unsupported(f"layers of the type {min(unknown)} are not driven")
    # The last layers of some models read the cache of earlier ones.
    return [groups[kind] for kind in types[: count - (getattr(text, "num_kv_shared_layers", 0) or 0)]]


def _hybrid(model: Any, parallel: Any) -> list[Group]:
    text, count = model.hf_text_config, model.get_num_layers(parallel)
    types = (getattr(text, "layers_block_type", None) or getattr(text, "layer_types", None) or [])[:count]
    if "sliding_attention" in types:
        raise Unsupported("models with both Mamba and sliding-window layers are not read")
    attention = model.get_num_layers_by_block_type(parallel) or types.count("full_attention")
    # Where all layers are listed as attention, each has a state beside it.
    states = sum(kind in _STATE_LAYERS for kind in types) or count - attention or count
    return [Group("mamba")] * states + [Group("full")] * attention
