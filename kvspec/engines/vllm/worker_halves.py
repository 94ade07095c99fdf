"""Chooses what plays the worker half of a real connector."""

from kvspec.engines.vllm import real_connector
from kvspec.engines.vllm.nixl import Nixl
from kvspec.engines.vllm.release import has
from kvspec.engines.vllm.simple_offload import SimpleOffload


def worker_half(connector: str) -> type[real_connector.Watched]:
    classes = real_connector.connector_classes(connector)
    # NIXL's push mode has a protocol of its own, and so had the releases before 0.15.0.
    if classes & {"NixlConnector", "NixlPullConnector"} and has("mamba_cache_mode"):
        return Nixl
    return SimpleOffload if "SimpleCPUOffloadConnector" in classes else real_connector.Watched
