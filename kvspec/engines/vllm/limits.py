"""Hooks: the limits and policies that a started engine core keeps to, for its Layout."""

from typing import Any

from kvspec.engines.inspection import is_a
from kvspec.engines.vllm.release import has
from kvspec.engines.vllm.steps import HAS_FIRST_RUNNER
from kvspec.spec.arithmetic import Blocks, Tokens


def switches(core: Any) -> dict[str, bool]:
    """The knobs that vLLM may override in silence, as they are in effect."""
    return {
        "chunked_prefill": bool(core.vllm_config.scheduler_config.enable_chunked_prefill),
        "prefix_cache": bool(core.scheduler.kv_cache_manager.enable_caching),
        "priority": has("SchedulingPolicy") and core.scheduler.policy is type(core.scheduler.policy).PRIORITY,
        "async_steps": core.batch_queue is not None and _is_asynchronous(core.scheduler),
    }


def _is_asynchronous(scheduler: Any) -> bool:
    """A class given by name bypasses vLLM's own choice between its two schedulers."""
    if not has("--async-scheduling"):
        return False
    from vllm.v1.core.sched.async_scheduler import AsyncScheduler  # noqa: F401

    return is_a(scheduler, "AsyncScheduler")


def steps_in_flight(core: Any) -> int:
    return int(core.batch_queue_size)


def drafts(config: Any) -> Tokens:
    return int(config.speculative_config.num_speculative_tokens) if config.speculative_config else 0


def draft_slots(config: Any) -> Tokens:
    """Older releases take none from the budget, and enlarge the drafter's buffers instead."""
    if config.speculative_config and has("max_num_new_slots_for_drafting"):
        return int(config.speculative_config.max_num_new_slots_for_drafting)
    return 0


def admits_in_order(core: Any) -> bool:
    return not (has("--cache-aware-admission-window") and core.scheduler.cache_aware_window)


def watermark(core: Any) -> tuple[Blocks, bool]:
    """The blocks that an admission leaves free, and whether a request that would run alone is let off."""
    return int(core.scheduler.kv_cache_manager.watermark_blocks) if has("--watermark") else 0, True


def returns_victims(core: Any) -> bool:
    return False


def worker_keeps_seats(core: Any) -> bool:
    """The second model runner does. The first drops every request that a step leaves out."""
    return not HAS_FIRST_RUNNER or (has("use_v2_model_runner") and bool(core.scheduler.use_v2_model_runner))


def worker_goes_back(core: Any) -> bool:
    """The second model runner counts positions on the device, and sets that count only when it is given a request."""
    return not worker_keeps_seats(core)
