from planting import planted
from transformers.generation.continuous_batching.cache_allocators.cache_allocator import BlockLedger
from transformers.generation.continuous_batching.scheduler import Scheduler

from kvspec.engines.transformers.adapter import Adapter  # noqa: F401


@planted(Scheduler, "clear_cancelled_requests")
def leak_on_abort(clear, scheduler):
    scheduler.cache.free_blocks = lambda request: None
    cancelled = clear(scheduler)
    del scheduler.cache.free_blocks
    return cancelled


@planted(BlockLedger, "evict_cached_blocks")
def stale_prefix(evict, ledger):
    """An evicted block stays in the index."""
    index = dict(ledger.hash_to_block)
    evicted = evict(ledger)
    ledger.hash_to_block = index
    return evicted


@planted(Scheduler, "_get_waiting_candidates")
def stall(candidates, scheduler):
    return [each for each in candidates(scheduler) if len(each.initial_tokens) <= scheduler.cache.max_batch_tokens]
