"""Hooks: a read-only look at the block pool, and at who holds its blocks."""

from collections.abc import Callable
from typing import Any

from vllm.v1.request import RequestStatus

from kvspec.engines.vllm.release import has
from kvspec.spec.arithmetic import Blocks


def block_pool(core: Any) -> Any:
    return core.scheduler.kv_cache_manager.block_pool


def free_count(pool: Any) -> Blocks:
    return int(pool.get_num_free_blocks())


def free_blocks(pool: Any) -> list[Any]:
    return list(pool.free_block_queue.get_all_free_blocks())


def request_blocks(manager: Any) -> Any:
    return manager.req_to_blocks


def retained_blocks(core: Any) -> list[Any]:
    """Those that no request holds, and that are freed once a step in flight is done with them."""
    return [block for _, blocks in core.scheduler.deferred_frees for block in blocks] if has("deferred_frees") else []


def running_requests(core: Any) -> dict[str, bool]:
    """For each request that has not finished, whether it is running."""
    requests, running = core.scheduler.requests.items(), RequestStatus.RUNNING
    return {name: request.status == running for name, request in requests if not request.is_finished()}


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
