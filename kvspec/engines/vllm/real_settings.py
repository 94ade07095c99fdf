"""Has the release turn a launch's settings and a real model into its config, as it would on an NVIDIA GPU."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

from vllm import envs
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.platforms import current_platform
from vllm.usage.usage_lib import UsageContext

from kvspec.engines.inquiries import Derive
from kvspec.engines.vllm.models import tokenizer_folder
from kvspec.engines.vllm.platform import NeutralPlatform, answers
from kvspec.engines.worker import stubs

KERNEL_BLOCK, MLA_KERNEL_BLOCK = 16, 64
"""FlashAttention takes multiples of the first. FlashMLA takes the second."""
_MEDIA_LIBRARIES = ("torchvision", "torchaudio", "cv2", "timm", "librosa", "soundfile", "scipy")


def engine_arguments(question: Derive) -> Any:
    fixed = {"tokenizer": tokenizer_folder(), "skip_tokenizer_init": True, "enforce_eager": True}
    arguments = AsyncEngineArgs(**question.settings, **fixed)
    if arguments.tensor_parallel_size * arguments.pipeline_parallel_size > 1:
        # Left to choose, it would count this machine's GPUs.
        arguments.distributed_executor_backend = "mp"
    return arguments


def real_config(arguments: Any, question: Derive) -> Any:
    _stub_media_libraries()
    with _on_a_gpu(question):
        context = UsageContext.OPENAI_API_SERVER if question.is_server else UsageContext.LLM_CLASS
        config = arguments.create_engine_config(context)
        if hasattr(NeutralPlatform, "_align_hybrid_block_size"):
            # From 0.20, a worker does this once it has loaded the model.
            _platform_with_kernels().update_block_size_for_backend(config)
        if hasattr(config, "validate_block_size"):
            config.validate_block_size()
    return config


@contextmanager
def _on_a_gpu(question: Derive) -> Iterator[None]:
    def as_cuda_does(config: Any) -> None:
        model, cache_config = config.model_config, config.cache_config
        if model and model.use_mla and not model.is_hybrid and "block_size" not in question.settings:
            cache_config.block_size, cache_config.user_specified_block_size = MLA_KERNEL_BLOCK, True
        cache_config.block_size = cache_config.block_size or KERNEL_BLOCK
        if getattr(model, "is_mm_prefix_lm", False) and config.scheduler_config.is_multimodal_model:
            config.scheduler_config.disable_chunked_mm_input = True

    changes = {
        "get_device_total_memory": answers(int(question.gpu.gibibytes * 2**30)),
        "get_device_name": answers(question.gpu.name),
        "check_and_update_config": staticmethod(as_cuda_does),
        "is_kv_cache_dtype_supported": answers(True),
    }
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(type(current_platform), create=True, **changes))
        stack.enter_context(patch.dict(vars(envs), VLLM_ALLOW_LONG_MAX_MODEL_LEN=question.allows_long_model))
        yield


@cache
def _platform_with_kernels() -> Any:
    from vllm.v1.attention.backend import AttentionBackend, MultipleOf

    class Kernels(AttentionBackend):  # type: ignore[misc]
        get_name = answers("kvspec")
        get_supported_kernel_block_sizes = answers([MultipleOf(KERNEL_BLOCK)])

    class WithKernels(NeutralPlatform):
        _find_non_ssm_backend, _find_non_ssm_backends = answers(Kernels), answers([Kernels])

    return WithKernels


@cache
def _stub_media_libraries() -> None:
    """The release imports a model's code to inspect it, and with that the libraries which decode its media."""
    from transformers.utils import import_utils

    # transformers remembers its answers, and must not take a stub for the library.
    for name in _MEDIA_LIBRARIES:
        getattr(import_utils, f"is_{name}_available", bool)()
    stubs.stub(*(name for name in _MEDIA_LIBRARIES if not find_spec(name)))
