"""What vLLM's front end sends for clients and operators, beyond plain requests. Each public function is a hook."""

import inspect
from typing import Any
from zlib import crc32

from vllm.lora.request import LoRARequest
from vllm.pooling_params import PoolingParams
from vllm.v1.core.sched import interface
from vllm.v1.engine import EngineCoreRequest

from kvspec.engines.vllm import grammars, hooks, media
from kvspec.harness.media import items_of
from kvspec.spec.errors import Unsupported
from kvspec.spec.layout import Layout
from kvspec.spec.scenario import Add, Input, PauseMode

_PAUSE_STATES = {None: "UNPAUSED", "wait": "PAUSED_NEW", "keep": "PAUSED_ALL"}


def further_fields(request: Add, layout: Layout) -> dict[str, Any]:
    """Whatever a request has that a plain one lacks."""
    fields: dict[str, Any] = {}
    if items := items_of(request, layout):
        fields |= media.media_fields(items)
    if request.adapter:
        fields["lora_request"] = LoRARequest(request.adapter, crc32(request.adapter.encode()) + 1, request.adapter)
    if request.grammar:
        fields["sampling_params"] = hooks.sampling(request, **grammars.grammar_parameters())
    if layout.pooling:
        task = {"task": "embed"} if "task" in PoolingParams.__struct_fields__ else {}
        fields |= {"sampling_params": None, "pooling_params": PoolingParams(**task)}
    if request.streaming:
        if "resumable" not in EngineCoreRequest.__struct_fields__:
            raise Unsupported("this vLLM takes no streaming input")
        fields["resumable"] = True
    return fields


def add_input(core: Any, request: Add, turn: Input, tokens: list[int], time: int) -> None:
    hooks.send_request(core, request, tokens, time, sampling_params=hooks.sampling(turn), resumable=True)


def end_input(core: Any, request: Add, time: int) -> None:
    hooks.send_request(core, request, [0], time, resumable=False)


def set_pause(core: Any, mode: PauseMode | None) -> None:
    if not hasattr(interface, "PauseState"):
        raise Unsupported("this vLLM's scheduler cannot be paused")
    core.scheduler.set_pause_state(interface.PauseState[_PAUSE_STATES[mode]])


def reset_prefix_cache(core: Any, preempt: bool) -> bool:
    """Whether the cache was emptied."""
    if not preempt:
        return bool(core.scheduler.reset_prefix_cache())
    if "reset_running_requests" not in inspect.signature(core.scheduler.reset_prefix_cache).parameters:
        raise Unsupported("this vLLM cannot preempt requests for a reset")
    try:
        return bool(core.scheduler.reset_prefix_cache(reset_running_requests=True))
    except RuntimeError as error:
        # This is how vLLM declines while blocks are held. The operator gets the message, and the engine goes on.
        if "Failed to reset" not in str(error):
            raise
        return False
