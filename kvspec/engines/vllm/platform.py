"""A platform that leaves the config alone, as a GPU mostly does. vLLM's CPU platform rewrites its limits."""

from typing import Any

from vllm.platforms.interface import Platform, PlatformEnum


def answers(value: object) -> Any:
    return classmethod(lambda cls, *args, **kwargs: value)


class NeutralPlatform(Platform):  # type: ignore[misc]
    _enum = PlatformEnum.OOT
    device_name = device_type = "cpu"
    dispatch_key = "CPU"
    dist_backend = "gloo"

    supports_v1 = answers(True)
    support_hybrid_kv_cache = answers(True)
    is_async_output_supported = answers(True)
    is_pin_memory_available = answers(False)
    import_kernels = answers(None)
    get_device_name = answers("kvspec")
    get_device_total_memory = answers(2**35)
