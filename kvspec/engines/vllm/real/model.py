"""A tiny model with any mix of layers. They are vLLM's own, and the weights around them are random but repeatable."""

from collections.abc import Mapping
from typing import Any
from zlib import crc32

import torch
from torch import Tensor, nn
from vllm import ModelRegistry
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.layers.attention.chunked_local_attention import ChunkedLocalAttention
from vllm.model_executor.layers.mamba.mamba_mixer2 import MambaMixer2
from vllm.model_executor.models.config import MODELS_CONFIG_MAP
from vllm.model_executor.models.interfaces import IsHybrid
from vllm.model_executor.models.mamba2 import Mamba2ForCausalLM

from kvspec.engines.vllm.models import KINDS, folder_with
from kvspec.harness.fake_model import VOCABULARY
from kvspec.spec.arithmetic import Tokens
from kvspec.spec.config import MAX_LENGTH, Group

WIDTH = 32
"""Of the model and of its one head. It is the least that the attention backend takes."""
WITH_IMAGES = "WithImages"

_SHAPE = {
    "model_type": "llama",
    "hidden_size": WIDTH,
    "head_dim": WIDTH,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": MAX_LENGTH,
    "torch_dtype": "float32",
}
# A state is smaller than an attention block, so vLLM has no cause to enlarge the block size.
_STATE = {"expand": 1, "n_groups": 1, "num_heads": 1, "state_size": 16, "conv_kernel": 2, "chunk_size": 64}


def model_folder(layers: Mapping[str, Group], media_size: Tokens = 0, whole_media: bool = False) -> str:
    kinds = {group.kind for group in layers.values()}
    model = Recurrent if kinds == {"mamba"} else Hybrid if "mamba" in kinds else Tiny
    description = _SHAPE | _STATE | {"architectures": [model.__name__], "num_hidden_layers": len(layers)}
    description["mixers"] = [[name, group.kind, group.span, group.checkpoints] for name, group in layers.items()]
    description["layer_types"] = [KINDS[group.kind].layer_type for group in layers.values()]
    if media_size:
        # A model needs its images whole if their tokens attend to each other in both directions.
        description |= {"architectures": [model.__name__ + WITH_IMAGES], "is_mm_prefix_lm": whole_media}
        description["media_size"] = media_size
    return folder_with({"config.json": description})


def random_tensor(name: str, *shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(crc32(name.encode())))


class _Mamba(MambaMixer2):  # type: ignore[misc]
    checkpoints: Tokens = 0

    def get_cache_checkpoint_alignment(self) -> Tokens | None:
        """Its kernel can save a state anywhere in a chunk. It offers only what the scenario's layers can do."""
        return self.checkpoints or None


def _mixer(config: Any, name: str, kind: str, span: Tokens, checkpoints: Tokens) -> Any:
    common = {"cache_config": config.cache_config, "prefix": name}
    if kind == "mamba":
        sizes = (WIDTH, _STATE["state_size"], _STATE["conv_kernel"], WIDTH)
        mamba = _Mamba(*sizes, False, False, num_heads=1, head_dim=WIDTH, model_config=config.model_config, **common)
        mamba.checkpoints = checkpoints
        return mamba
    if kind == "chunked-local":
        return ChunkedLocalAttention(1, WIDTH, WIDTH**-0.5, span, **common)
    return Attention(1, WIDTH, WIDTH**-0.5, per_layer_sliding_window=span or None, **common)


class Tiny(nn.Module):  # type: ignore[misc]
    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        super().__init__()
        mixers = self.description(vllm_config).mixers
        self.names = [name for name, *_ in mixers]
        self.model = nn.ModuleList(_mixer(vllm_config, *mixer) for mixer in mixers)
        self.embedding, self.head = (
            random_tensor("embedding", VOCABULARY, WIDTH),
            random_tensor("head", WIDTH, VOCABULARY),
        )
        self.frequencies = random_tensor("frequencies", WIDTH)

    def description(self, vllm_config: Any) -> Any:
        return vllm_config.model_config.hf_config

    def randomize(self) -> None:
        """vLLM's dummy weights are too small for a wrong state to show."""
        for layer, mixer in zip(self.names, self.model, strict=True):
            for name, weight in mixer.named_parameters():
                weight.data.copy_(random_tensor(layer + name, *weight.shape) * weight.shape[-1] ** -0.5)
            if isinstance(mixer, MambaMixer2):
                # A state decays slowly, so that every token before leaves a trace in it.
                mixer.A.data.fill_(-0.01)

    def embed_input_ids(self, input_ids: Tensor) -> Tensor:
        return self.embedding[input_ids]

    def forward(self, input_ids: Tensor, positions: Tensor, inputs_embeds: Tensor | None = None, **_: Any) -> Tensor:
        embedded = self.embed_input_ids(input_ids) if inputs_embeds is None else inputs_embeds
        hidden = embedded + torch.sin(positions[:, None] * self.frequencies)
        for name, mixer in zip(self.names, self.model, strict=True):
            if isinstance(mixer, MambaMixer2):
                mixed = mixer(hidden)
            else:
                mixed = mixer(*(hidden @ random_tensor(name + part, WIDTH, WIDTH) * WIDTH**-0.5 for part in "qkv"))
            hidden = nn.functional.rms_norm(hidden + 4 * mixed, [WIDTH])
        return hidden

    def compute_logits(self, hidden_states: Tensor) -> Tensor:
        return hidden_states @ self.head * WIDTH**-0.5


class _WithStates(Tiny):
    has_inner_state = supports_mamba_prefix_caching = True
    get_mamba_state_dtype_from_config = Mamba2ForCausalLM.get_mamba_state_dtype_from_config
    get_mamba_state_shape_from_config = Mamba2ForCausalLM.get_mamba_state_shape_from_config
    get_mamba_state_copy_func = Mamba2ForCausalLM.get_mamba_state_copy_func
    get_mamba_state_copy_funcs = Mamba2ForCausalLM.get_mamba_state_copy_funcs


class Recurrent(_WithStates):
    is_attention_free = True


class Hybrid(_WithStates, IsHybrid):  # type: ignore[misc]
    pass


class EagleTiny(Tiny):
    """vLLM finds it by this name, and builds it with the target's settings."""

    def description(self, vllm_config: Any) -> Any:
        return vllm_config.speculative_config.draft_model_config.hf_config


for _model in (Tiny, Recurrent, Hybrid, EagleTiny):
    ModelRegistry.register_model(_model.__name__, _model)
MODELS_CONFIG_MAP[Recurrent.__name__] = MODELS_CONFIG_MAP[Mamba2ForCausalLM.__name__]
