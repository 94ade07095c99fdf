"""Subclasses of vLLM's scheduler, loaded in the worker through `scheduler=`."""

import os
import sys

from vllm.v1.core.sched.scheduler import Scheduler


class FreesWindowEarly(Scheduler):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        for manager in self.kv_cache_manager.coordinator.single_type_managers:
            if type(manager).__name__ == "SlidingWindowManager":
                manager.num_retained_tokens = max(0, manager.num_retained_tokens - manager.block_size)


class LeaksOnAbort(Scheduler):
    def _free_request_blocks(self, request):
        if request.status.name != "FINISHED_ABORTED":
            super()._free_request_blocks(request)


class OverrunsBudget(Scheduler):
    def schedule(self, *args):
        self.max_num_scheduled_tokens += 1
        self.scheduler_config.max_num_batched_tokens += 1
        try:
            return super().schedule(*args)
        finally:
            self.max_num_scheduled_tokens -= 1
            self.scheduler_config.max_num_batched_tokens -= 1


class HitsStalePrefix(Scheduler):
    """Reuses a cached block without taking it out of the cache's index."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        pool = self.kv_cache_manager.block_pool
        pool._maybe_evict_cached_block = lambda block: block.reset_hash()


class ShortestFirst(Scheduler):
    def schedule(self, *args):
        if self.policy.value == "fcfs":
            requests = [self.waiting.pop_request() for _ in range(len(self.waiting))]
            for request in sorted(requests, key=lambda each: each.num_tokens):
                self.waiting.add_request(request)
        return super().schedule(*args)


class Misbehaves(Scheduler):
    """Does what a request's name says."""

    def add_request(self, request):
        if request.request_id == "raise":
            raise KeyError("planted")
        if request.request_id == "exit":
            sys.exit(1)
        if request.request_id == "die":
            os._exit(9)
        if request.request_id == "abort":
            os.abort()
        while request.request_id == "spin":
            pass
        super().add_request(request)
