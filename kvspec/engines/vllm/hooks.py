"""The calls into vLLM that every scenario needs. What differs between releases is told apart by inspection.

Each public function is a hook: a file given as `adapter=` replaces one by defining a function of its name.
"""

import inspect
import pickle
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from functools import cache
from importlib import metadata
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from vllm.config import KVTransferConfig
from vllm.distributed.kv_transfer.kv_connector.v1 import base as connectors
from vllm.engine import arg_utils
from vllm.model_executor.models import registry
from vllm.sampling_params import SamplingParams
from vllm.v1 import kv_cache_interface as specs
from vllm.v1 import outputs
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.core.sched.output import CachedRequestData
from vllm.v1.engine import EngineCoreRequest
from vllm.v1.engine.core import EngineCore

from kvspec.engines.vllm.classes import is_a
from kvspec.engines.vllm.models import BYTES_PER_TOKEN, HEAD_SIZE, Layer
from kvspec.spec.arithmetic import Blocks, Position, Tokens
from kvspec.spec.errors import Unsupported
from kvspec.spec.scenario import Add, Input

_ATTENTION = {
    "full": ("FullAttention", None),
    "window": ("SlidingWindow", "sliding_window"),
    "chunked-local": ("ChunkedLocalAttention", "attention_chunk_size"),
    "cross": ("CrossAttention", None),
}
"""For each kind, how the names of its spec and its manager begin, and what they call the span."""


class RequestUpdate(NamedTuple):
    """What a step tells the worker about one request."""

    request: str
    admitted: bool
    computed: Position
    new_blocks: Any
    tokens: list[int] | None
    """All its tokens so far, if they are sent."""
    prompt_length: Tokens = 0
    """Sent with a new request."""
    outputs: Tokens | None = None
    """How many tokens of output the scheduler counts, if it says."""


@cache
def _parameters(cls: Any) -> Any:
    return inspect.signature(cls).parameters


def _construct(cls: Any, **known: object) -> Any:
    """Passes what this release takes, and None for what it requires beyond that."""
    return cls(**{name: known.get(name) for name in _taken(cls, *known)})


@cache
def _taken(cls: Any, *known: str) -> list[str]:
    return [name for name, each in _parameters(cls).items() if name in known or each.default is each.empty]


def _remembered(read: Callable[..., Any]) -> Callable[..., Any]:
    answers: dict[str, bytes] = {}

    def copy_of_answer(*args: Any, **kwargs: Any) -> Any:
        if (question := repr((args, kwargs))) not in answers:
            answers[question] = pickle.dumps(read(*args, **kwargs))
        return pickle.loads(answers[question])

    return copy_of_answer


# Start-up


def argument_parser() -> ArgumentParser:
    # Some releases choose their model runner by whether Triton is installed. On a GPU it is.
    chooser = inspect.getmodule(arg_utils.VllmConfig)
    if hasattr(chooser, "HAS_TRITON"):
        vars(chooser)["HAS_TRITON"] = True
    # vLLM inspects a model in a process of its own, to keep CUDA out of this one. That takes ten seconds.
    vars(registry)["_run_in_subprocess"] = lambda inspection: inspection()
    # Some releases list every installed package several times for each engine, which doubles a scenario's cost.
    vars(metadata)["entry_points"] = cache(metadata.entry_points)
    # Reading a model's config.json is half of deriving the settings, and a search has only a few models.
    reader = vars(sys.modules[arg_utils.ModelConfig.__module__])
    if "get_config" in reader:
        reader["get_config"] = _remembered(reader["get_config"])
    parser: ArgumentParser = arg_utils.EngineArgs.add_cli_args(arg_utils.FlexibleArgumentParser())
    return parser


def inner_settings() -> set[str]:
    """What this release has within its flags, named like flags."""
    found = {f"--kv-transfer-config.{name}" for name in _parameters(KVTransferConfig)}
    return found | ({"--kv-transfer-config.groups"} if hasattr(connectors, "SupportsHMA") else set())


def engine_config(arguments: Namespace) -> Any:
    return arg_utils.EngineArgs.from_cli_args(arguments).create_engine_config()


def executor_class(base: type) -> type:
    """The stand-in for vLLM's workers. Return a subclass to answer a call that it lacks."""
    return base


def new_core(config: Any, make_executor: Callable[[Any], Any]) -> Any:
    return EngineCore(config, make_executor, False)


def layer_cache(layer: Layer, config: Any) -> Any:
    """What a real layer of this kind reports about its cache."""
    if layer.kind == "mamba":
        return _state_cache(layer, config)
    name, span_key = _ATTENTION[layer.kind]
    if not hasattr(managers, f"{name}Manager"):
        raise Unsupported(f"this vLLM has no {layer.kind} cache")
    if layer.encoder_length and _is_derived(config):
        config.scheduler_config.max_num_encoder_input_tokens = layer.encoder_length
    policy = {span_key: layer.group.span} if span_key else {}
    block = config.cache_config.block_size
    size = HEAD_SIZE * layer.token_bytes // BYTES_PER_TOKEN
    shape = {"block_size": block, "num_kv_heads": 1, "head_size": size, "dtype": torch.bfloat16, "use_mla": False}
    if not hasattr(specs, "KVCacheLayerConfig"):
        return _construct(getattr(specs, f"{name}Spec"), **shape, **policy)
    policy_of_manager = getattr(managers, f"{name}Manager").config(**policy)
    spec = _construct(specs.AttentionSpec, **shape)
    return _construct(specs.KVCacheLayerConfig, manager_config=policy_of_manager, spec=spec, is_draft=layer.is_drafter)


def _is_derived(config: Any) -> bool:
    """Some releases take the encoder's length from the model's processor, which the stand-in model lacks."""
    return bool(config.scheduler_config.max_num_encoder_input_tokens != config.scheduler_config.max_num_batched_tokens)


def _state_cache(layer: Layer, config: Any) -> Any:
    cache, by_manager = config.cache_config, hasattr(specs, "KVCacheLayerConfig")
    if not hasattr(specs, "MambaSpec"):
        raise Unsupported("this vLLM has no Mamba cache")
    if cache.enable_prefix_caching and not by_manager and getattr(cache, "mamba_cache_mode", None) != "align":
        raise Unsupported("of vLLM's ways to cache Mamba states, only the mode 'align' is driven")
    # A real worker settles this once it knows its attention backend.
    cache.mamba_block_size = cache.block_size if cache.enable_prefix_caching else config.model_config.max_model_len
    spec = _construct(
        specs.MambaSpec,
        block_size=cache.mamba_block_size,
        shapes=((1,),),
        dtypes=(torch.bfloat16,),
        page_size_padded=cache.block_size * layer.token_bytes,
        num_speculative_blocks=drafts(config),
        mamba_cache_mode=getattr(cache, "mamba_cache_mode", None),
    )
    if not by_manager:
        return spec
    return managers.MambaManager.layer_config(
        spec, enable_prefix_caching=cache.enable_prefix_caching, num_speculative_blocks=drafts(config)
    )


# What the engine made of its config


def drafts(config: Any) -> Tokens:
    return int(config.speculative_config.num_speculative_tokens) if config.speculative_config else 0


def draft_slots(config: Any) -> Tokens:
    """Releases that have no separate limit on scheduled tokens enlarge the drafter's buffers instead."""
    if not hasattr(config.scheduler_config, "max_num_scheduled_tokens"):
        return 0
    return int(getattr(config.speculative_config, "max_num_new_slots_for_drafting", 0))


def switches(core: Any) -> dict[str, bool]:
    """The knobs that vLLM may override in silence, as they are in effect."""
    config, scheduler = core.vllm_config, core.scheduler
    overlaps = core.batch_queue is not None
    return {
        "chunked_prefill": bool(config.scheduler_config.enable_chunked_prefill),
        "prefix_cache": bool(scheduler.kv_cache_manager.enable_caching),
        "priority": getattr(getattr(scheduler, "policy", None), "value", None) == "priority",
        # A class given by name bypasses vLLM's own choice between its two schedulers.
        "async_steps": overlaps and is_a(scheduler, "AsyncScheduler"),
    }


def steps_in_flight(core: Any) -> int:
    return int(core.batch_queue_size)


def admits_in_order(core: Any) -> bool:
    return not getattr(core.scheduler, "cache_aware_window", 0)


def group_layers(core: Any) -> list[list[str]]:
    return [group.layer_names for group in core.scheduler.kv_cache_config.kv_cache_groups]


def group_managers(core: Any) -> Any:
    return core.scheduler.kv_cache_manager.coordinator.single_type_managers


def release_lag(manager: Any) -> Blocks:
    """Some releases keep the Mamba state of the last block edge, to cache it when the request ends."""
    return int(getattr(manager, "keep_decode_resume_state", False))


def needs_zeroing(core: Any, manager: Any) -> bool:
    """Releases that do not say which groups they zero take full attention alone."""
    is_full = type(manager).__name__ == "FullAttentionManager"
    hybrid = getattr(core.scheduler.kv_cache_config, "needs_kv_cache_zeroing", False)
    return bool(hybrid and getattr(manager, "_record_new_block_ids", is_full))


def watermark(core: Any) -> tuple[Blocks, bool]:
    """The blocks that an admission leaves free, and whether a request that would run alone is let off."""
    return int(getattr(core.scheduler.kv_cache_manager, "watermark_blocks", 0)), True


def returns_victims(core: Any) -> bool:
    return False


def worker_keeps_seats(core: Any) -> bool:
    """The second model runner does. The first drops every request that a step leaves out."""
    can_resume = any(name.startswith("resumed") for name in _parameters(CachedRequestData))
    return bool(getattr(core.scheduler, "use_v2_model_runner", not can_resume))


# The front end and the loop


def sampling(turn: Add | Input, **more: object) -> Any:
    stops = [] if turn.stop_token is None else [turn.stop_token]
    return SamplingParams(max_tokens=turn.max_tokens, stop_token_ids=stops, temperature=0, **more)


def add_request(core: Any, request: Add, tokens: list[int], time: int) -> None:
    """A plain request."""
    send_request(core, request, tokens, time)


def send_request(core: Any, request: Add, tokens: list[int], time: int, **more: object) -> None:
    fields = {
        "request_id": request.request,
        "prompt_token_ids": tokens,
        "sampling_params": sampling(request),
        "arrival_time": float(time),
        "priority": request.priority,
        "cache_salt": request.salt or None,
    }
    message = _construct(EngineCoreRequest, **fields | more)
    if EngineCore.add_request.__annotations__.get("request") is EngineCoreRequest:
        core.add_request(message)
    else:
        core.add_request(*core.preprocess_add_request(message))


def abort_request(core: Any, request: str) -> None:
    core.abort_requests([request])


def has_work(core: Any) -> bool:
    return bool(core.scheduler.has_requests() or steps_queued(core))


def steps_queued(core: Any) -> int:
    queue = core.batch_queue or ()
    # A step that awaits a grammar's bitmask has run, but is not in the queue yet.
    deferred = getattr(core, "deferred_step", None) is not None
    return int(queue.qsize() if hasattr(queue, "qsize") else len(queue)) + deferred


def step(core: Any) -> list[Any]:
    """One turn of the engine's loop. Returns what it sends to clients."""
    by_client, executed = core.step() if core.batch_queue is None else core.step_with_batch_queue()
    if "spec_token_ids" not in _parameters(outputs.ModelRunnerOutput):
        core.post_step(executed)
    return [output for batch in (by_client or {}).values() for output in batch.outputs]


# The worker's side of a step


def request_updates(step: Any) -> Iterator[RequestUpdate]:
    for new in step.scheduled_new_reqs:
        tokens = getattr(new, "prefill_token_ids", None) or new.prompt_token_ids
        yield RequestUpdate(new.req_id, True, new.num_computed_tokens, new.block_ids, tokens, len(new.prompt_token_ids))
    cached = step.scheduled_cached_reqs
    if isinstance(cached, list):
        for row in cached:
            yield RequestUpdate(
                row.req_id, row.resumed_from_preemption, row.num_computed_tokens, row.new_block_ids, None
            )
        return
    columns = vars(cached)
    resumed = columns.get("resumed_from_preemption") or [
        name in columns.get("resumed_req_ids", ()) for name in cached.req_ids
    ]
    sent = map(columns["all_token_ids"].get, cached.req_ids) if "all_token_ids" in columns else repeat(None)
    counts = columns.get("num_output_tokens") or repeat(None)
    rows = (cached.req_ids, resumed, cached.num_computed_tokens, cached.new_block_ids, sent, repeat(0), counts)
    yield from map(RequestUpdate._make, zip(*rows, strict=False))


def token_counts(step: Any) -> dict[str, Tokens]:
    return dict(step.num_scheduled_tokens)


def draft_tokens(step: Any) -> dict[str, list[int]]:
    return dict(step.scheduled_spec_decode_tokens)


def released_requests(step: Any) -> list[str]:
    return sorted(step.finished_req_ids)


def samples_separately(step: Any) -> bool:
    """Whether the engine will ask for this step's tokens in a second call."""
    return hasattr(step, "pending_structured_output_tokens") and step.total_num_scheduled_tokens > 0


@cache
def _takes_arrays() -> bool:
    return "ndarray" in str(_parameters(outputs.ModelRunnerOutput)["sampled_token_ids"].annotation)


def runner_output(sampled: dict[str, list[int]], proposals: dict[str, list[int]] | None) -> Any:
    as_arrays = _takes_arrays()
    return _construct(
        outputs.ModelRunnerOutput,
        req_ids=list(sampled),
        req_id_to_index={name: index for index, name in enumerate(sampled)},
        sampled_token_ids=[np.array(tokens, int) for tokens in sampled.values()] if as_arrays else [*sampled.values()],
        spec_token_ids=proposals and list(proposals.values()),
        prompt_logprobs_dict={},
        pooler_output=[],
    )


def report_pooled(output: Any, is_done: list[bool]) -> None:
    output.sampled_token_ids = []
    output.pooler_output = [torch.zeros(1) if done else None for done in is_done]


def draft_output(proposals: dict[str, list[int]]) -> Any:
    return outputs.DraftTokenIds(list(proposals), list(proposals.values()))


# A read-only look at the allocator


def block_pool(core: Any) -> Any:
    return core.scheduler.kv_cache_manager.block_pool


def free_count(pool: Any) -> Blocks:
    return int(pool.get_num_free_blocks())


def free_blocks(pool: Any) -> list[Any]:
    return list(pool.free_block_queue.get_all_free_blocks())


def request_blocks(manager: Any) -> Any:
    return manager.req_to_blocks


def retained_blocks(core: Any) -> list[Any]:
    return [block for _, blocks in getattr(core.scheduler, "deferred_frees", ()) for block in blocks]


def running_requests(core: Any) -> dict[str, bool]:
    """For each request that has not finished, whether it is running."""
    requests = core.scheduler.requests.items()
    return {name: request.status.name == "RUNNING" for name, request in requests if not request.is_finished()}


def watch_refusals(core: Any, on_refusal: Callable[[str], None]) -> None:
    """The allocator keeps no record of what it refuses, so its answers are observed on their way back."""
    manager = core.scheduler.kv_cache_manager
    allocate = manager.allocate_slots

    def observed(request: Any, *args: Any, **kwargs: Any) -> Any:
        blocks = allocate(request, *args, **kwargs)
        if blocks is None:
            on_refusal(request.request_id)
        return blocks

    manager.allocate_slots = observed
