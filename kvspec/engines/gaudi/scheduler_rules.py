"""The configs on which vllm-gaudi runs its scheduler class. The code that decides this needs the device."""

from kvspec.spec.arithmetic import Tokens
from kvspec.spec.config import Config
from kvspec.spec.errors import Refused, Unsupported

_REAL_CHUNK, _SMALL_CHUNK = 256, 16


def mamba_chunk(config: Config) -> Tokens:
    """The fake model's chunk size: Granite 4.0-H's where the blocks are that large, and a small one otherwise."""
    if all(group.kind != "mamba" for group in config.groups):
        return 0
    return _SMALL_CHUNK if config.block_size % _REAL_CHUNK else _REAL_CHUNK


def require_served(config: Config, has_buckets: bool) -> None:
    if config.drafts:
        raise Unsupported("with drafts, vllm-gaudi turns async scheduling off and runs vLLM's own scheduler")
    if not config.async_steps:
        raise Unsupported("without async scheduling, vllm-gaudi runs vLLM's own scheduler")
    if config.pipeline_stages > 1:
        raise Unsupported("vllm-gaudi does not support pipeline parallelism")
    if not (chunk := mamba_chunk(config)):
        return
    if config.prefix_cache and config.block_size % chunk:
        raise Unsupported(f"vllm-gaudi caches Mamba states only in blocks of whole chunks, here of {chunk} tokens")
    if has_buckets and config.token_budget % chunk:
        raise Refused(f"vllm-gaudi's bucketing takes only a token budget of whole Mamba chunks, here of {chunk} tokens")
