"""The neutral platform, with what a worker asks of one. On vLLM's CPU platform, Mamba would leave the GPU's kernels."""

import torch

from kvspec.engines.vllm.platform import NeutralPlatform, answers


class InterpretedPlatform(NeutralPlatform):
    get_attn_backend_cls = answers("vllm.v1.attention.backends.triton_attn.TritonAttentionBackend")
    get_current_memory_usage = answers(0)
    num_compute_units = answers(1)
    check_runner_kv_caches_multi_layer = manual_seed_all = answers(None)
    inference_mode = answers(torch.inference_mode())
