"""Hooks: what vLLM's front end sends for clients and operators. Each field of a request is translated here."""

from traceback import extract_tb
from typing import Any
from zlib import crc32

from vllm.lora.request import LoRARequest
from vllm.pooling_params import PoolingParams
from vllm.sampling_params import SamplingParams
from vllm.v1.core.sched import interface
from vllm.v1.engine import EngineCoreRequest

from kvspec.engines.inspection import construct
from kvspec.engines.vllm import grammars, media
from kvspec.engines.vllm.release import has
from kvspec.harness.media import items_of
from kvspec.spec.errors import Unsupported
from kvspec.spec.layout import Layout
from kvspec.spec.scenario import Add, Input, PauseMode

_PAUSE_STATES = {None: "UNPAUSED", "wait": "PAUSED_NEW", "keep": "PAUSED_ALL"}


def sampling(turn: Add | Input, **more: object) -> Any:
    stops = [] if turn.stop_token is None else [turn.stop_token]
    return SamplingParams(max_tokens=turn.max_tokens, stop_token_ids=stops, temperature=0, **more)


def further_fields(request: Add, layout: Layout) -> dict[str, Any]:
    """Whatever a request has that a plain one lacks."""
    fields: dict[str, Any] = {}
    if items := items_of(request, layout):
        fields |= media.media_fields(items)
    if request.adapter:
        # The path is made here, since no text of a scenario may become one.
        number = crc32(request.adapter.encode()) + 1
        fields["lora_request"] = LoRARequest(request.adapter, number, f"adapter-{number}")
    if request.grammar:
        fields["sampling_params"] = sampling(request, **grammars.grammar_parameters())
    if layout.pooling:
        fields |= {"sampling_params": None, "pooling_params": PoolingParams(task="embed")}
    if request.streaming:
        if not has("resumable"):
            raise Unsupported("this vLLM takes no streaming input")
        if layout.has_states and layout.drafts:
            raise Unsupported("streaming input with drafts on a Mamba model is not driven")
        fields["resumable"] = True
    return fields


def add_request(core: Any, request: Add, tokens: list[int], time: int) -> None:
    """A plain request."""
    send_request(core, request, tokens, time)


def send_request(core: Any, request: Add, tokens: list[int], time: int, **more: object) -> None:
    fields = {
        "request_id": request.request,
        "prompt_token_ids": tokens,
        "sampling_params": sampling(request),
        "arrival_time": float(time),
        "cache_salt": request.salt or None,
    }
    if has("SchedulingPolicy"):
        fields["priority"] = request.priority
    message = construct(EngineCoreRequest, **fields | more)
    if has("preprocess_add_request"):
        core.add_request(*core.preprocess_add_request(message))
    else:
        core.add_request(message)


def add_input(core: Any, request: Add, turn: Input, tokens: list[int], time: int) -> None:
    send_request(core, request, tokens, time, sampling_params=sampling(turn), resumable=True)


def end_input(core: Any, request: Add, time: int) -> None:
    send_request(core, request, [0], time, resumable=False)


def abort_request(core: Any, request: str) -> None:
    core.abort_requests([request])


def set_pause(core: Any, mode: PauseMode | None) -> None:
    if not has("PauseState"):
        raise Unsupported("this vLLM's scheduler cannot be paused")
    core.scheduler.set_pause_state(getattr(interface.PauseState, _PAUSE_STATES[mode]))


def reset_prefix_cache(core: Any, preempt: bool) -> bool:
    """Whether the cache was emptied."""
    if not preempt:
        return bool(core.scheduler.reset_prefix_cache())
    if not has("reset_running_requests"):
        raise Unsupported("this vLLM cannot preempt requests for a reset")
    try:
        return bool(core.scheduler.reset_prefix_cache(reset_running_requests=True))
    except RuntimeError as error:
        # The method declines with a `raise` of its own. The operator gets the message, and the engine goes on.
        origin = extract_tb(error.__traceback__)[-1]
        if origin.name != "reset_prefix_cache" or not (origin.line or "").startswith("raise RuntimeError"):
            raise
        return False
