"""The worker half of SimpleCPUOffloadConnector. Its copies run in order on two streams, and cannot fail."""

from importlib import import_module
from typing import Any

from kvspec.engines.inspection import overwrite
from kvspec.engines.vllm.real_connector import Watched
from kvspec.spec.arithmetic import BlockId
from kvspec.spec.layout import Layout

_METADATA = "vllm.v1.simple_kv_offload.metadata"


class SimpleOffload(Watched):
    def __init__(self, layout: Layout, connector: Any) -> None:
        super().__init__(layout, connector)
        self.manager = connector.scheduler_manager
        self.stores: list[tuple[int, list[tuple[BlockId, BlockId]], int]] = []
        """Each event's number, its blocks with their places in the store, and the steps that it has left."""

    @staticmethod
    def why_loads_succeed(classes: set[str]) -> str | None:
        return "its worker half has no way to report one"

    def pinned(self) -> set[BlockId]:
        stores = self.manager._store_event_to_blocks.values() if self.manager else ()
        return {block for store in stores for block in store.gpu_block_ids}

    def take_orders(self, step: Any) -> None:
        orders = step.kv_connector_metadata
        if not self.manager:
            # Without prefix caching the connector switches itself off.
            return
        names = orders.load_event_to_reqs.get(orders.load_event, ())
        loading = [name for kind, name in self.due if kind == "load"]
        last = max((self.due["load", name] for name in loading), default=1)
        for name in loading:
            if name in names:
                self.loads[name].sources = dict(_places(orders.load_gpu_blocks, orders.load_cpu_blocks))
                self.due["load", name] = last
            elif orders.need_flush:
                self.due["load", name] = 1
        ended = [store for store in self.stores if store[2] == 1 or orders.need_flush]
        self.ended_jobs = [number for number, _, _ in ended]
        self.traffic.stores = [pair for _, places, _ in ended for pair in places]
        self.stores = [(number, places, left - 1) for number, places, left in self.stores[len(ended) :]]
        if orders.store_gpu_blocks:
            self.traffic.pinned = list(orders.store_gpu_blocks)
            # An event names no request, so it takes as long as the slowest send of this step's.
            steps = [self.requests[name].send_steps for name in step.num_scheduled_tokens]
            left = max([1, *steps, *(left for _, _, left in self.stores)])
            self.stores.append((orders.store_event, _places(orders.store_gpu_blocks, orders.store_cpu_blocks), left))

    def is_storing(self) -> bool:
        return bool(self.stores or self.ended_jobs)

    def report(self, output: Any) -> None:
        if self.ended_jobs:
            ended = dict.fromkeys(self.ended_jobs, self.layout.pipeline_stages)
            report = import_module(_METADATA).SimpleCPUOffloadWorkerMetadata(ended)
            overwrite(output.kv_connector_output, "kv_connector_worker_meta", report)


def _places(blocks: list[BlockId], places: list[int]) -> list[tuple[BlockId, BlockId]]:
    return [(block, -1 - place) for block, place in zip(blocks, places, strict=True)]
