"""One started manager, with the fake model in place of the forward pass."""

from collections import Counter
from dataclasses import replace
from itertools import chain, pairwise
from types import SimpleNamespace
from typing import Any

import torch

from kvspec.harness.fake_kv import FakeKv, Stamp
from kvspec.harness.fake_model import VOCABULARY
from kvspec.harness.recorder import Recorder, plain_layout
from kvspec.spec.arithmetic import BlockId, blocks_for
from kvspec.spec.config import Config
from kvspec.spec.scenario import Add
from kvspec.spec.trace import Access, Audit, BlocksByGroup, Ending, Output, Trace, Work

HEAD_SIZE = 16
"""A token then takes 128 bytes, so that each sector of the pool is exactly one block."""
FLAG_NAMES = {
    "block_size": "page_size",
    "token_budget": "max_batch_tokens",
    "max_running": "max_requests_per_batch",
    "prefix_cache": "allow_block_sharing",
    "max_model_len": "the client's length limit",
}
_TRASH = (0, 1)
"""The blocks that padding reads and writes."""


class TransformersInstance(Recorder):
    def __init__(self, config: Config, manager: Any, trace: Trace, not_checked: tuple[str, ...]) -> None:
        self.manager, self.processor = manager, manager.batch_processor
        self.scheduler, self.cache = self.processor.scheduler, self.processor.cache
        self.allocators = list(self.cache.cache_allocators.values())
        layout = plain_layout(
            config,
            pool_blocks=self.cache.num_sectors + len(_TRASH),
            reserved=_TRASH,
            token_budget=self.processor.max_batch_tokens,
            max_running=self.scheduler.max_requests_per_batch,
            prefix_cache=self.cache.use_prefix_sharing,
            caps_batches_only=True,
            swaps="cpu_offload_space" in config.engine_args,
            takes_salts=False,
            flag_names=FLAG_NAMES,
            scheduler=type(self.scheduler).__name__,
            not_checked=not_checked,
        )
        super().__init__(replace(layout, sure_length=self._longest_that_fits(config)), trace)
        self.kv = FakeKv()
        self.delivered: Counter[str] = Counter()
        self.stop_tokens: dict[str, int | None] = {}
        self.has_run = False
        manager.model.forward, manager.current_batch = self._forward, 0

    def add(self, request: Add, time: int) -> None:
        tokens, max_tokens = self.plain_request(request)
        self.stop_tokens[request.request] = request.stop_token
        self.manager.add_request(tokens, request.request, max_tokens, streaming=True, eos_token_id=request.stop_token)

    def abort(self, request: str) -> None:
        self.running.discard(request)
        self.manager.cancel_request(request)

    def has_work(self) -> bool:
        queues = (self.manager.input_queue, self.manager.cancel_queue)
        return bool(self.scheduler.has_pending_requests()) or not all(queue.empty() for queue in queues)

    def step(self) -> None:
        self.has_run = False
        # With nothing to run, the loop would sleep until this is set.
        self.manager._wake_up_loop.set()
        self.manager._generation_loop_body(self.processor, bootstrapping=False)
        if not self.has_run:
            self._record([])
        queue = self.manager.output_router.output_queue
        self.settled([self._output(queue.get()) for _ in range(queue.qsize())])

    def audit(self) -> Audit:
        return Audit(self._holdings(), self._free())

    def _longest_that_fits(self, config: Config) -> int:
        spare, block = self.cache.num_sectors, config.block_size
        lengths = range(config.max_model_len + 1)
        needs = (
            sum(blocks_for(min(length, group.span or length), block) for group in config.groups) for length in lengths
        )
        return sum(blocks <= spare for blocks in needs) - 1

    def _output(self, sent: Any) -> Output:
        name = sent.request_id
        tokens = [] if sent.error else sent.generated_tokens[self.delivered[name] :]
        self.delivered[name] += len(tokens)
        # It gives no reason for an ending, so its client tells by the last token.
        reason: Ending = "stop" if tokens[-1:] == [self.stop_tokens[name]] else "length"
        return Output(name, tokens, "error" if sent.error else reason if sent.is_finished() else None)

    def _forward(self, input_ids: Any, position_ids: Any, logits_to_keep: Any, **batch: Any) -> Any:
        """The cache's own `update` writes the stamps as keys, and returns what attention would read."""
        tokens, positions = input_ids[0].tolist(), position_ids[0].tolist()
        names = [entry.state.request_id for entry in self.processor.inputs_and_outputs.requests_in_batch]
        edges = list(pairwise(batch["cu_seq_lens_q"].tolist()))[: len(names)]
        stamps = self.kv.stamps(len(tokens))
        layers = [self._attend(layer, stamps, batch) for layer in range(len(self.allocators))]
        sampled, work = {}, []
        for index, (name, (low, high)) in enumerate(zip(names, edges, strict=True)):
            past = layers[0][index][0][: low - high]
            sampled[high - 1] = self.kv.compute(stamps[low:high], tokens[low:high], past[-1] if past else 0)
            end = positions[low] + high - low
            accesses = (
                Access(end - len(keys), self.kv.found(keys), read, written)
                for keys, read, written in (layer[index] for layer in layers)
            )
            work.append(Work(name, positions[low], high - low, accesses=tuple(accesses)))
        self._record(work)
        chosen = torch.tensor([sampled.get(index, 0) for index in logits_to_keep.tolist()], dtype=torch.long)
        return SimpleNamespace(logits=torch.nn.functional.one_hot(chosen, VOCABULARY).float()[None])

    def _attend(
        self, layer: int, stamps: list[Stamp], batch: dict[str, Any]
    ) -> list[tuple[list[Stamp], tuple[BlockId, ...], tuple[BlockId, ...]]]:
        """For each request: the keys that it attends to, and the blocks that it reads and writes."""
        allocator, given = self.allocators[layer], dict(batch)
        keys = torch.tensor(stamps, dtype=torch.float32)[None, None, :, None].expand(1, 1, -1, HEAD_SIZE)
        seen = self.cache.update(keys, keys, layer, given)[0][0, 0, :, 0].long().tolist()
        reads, writes = (batch[name][layer].tolist() for name in ("read_index", "write_index"))

        def blocks(slots: list[int]) -> tuple[BlockId, ...]:
            used = dict.fromkeys(slot // allocator.block_physical_stride for slot in slots)
            return tuple(block for block in used if block not in _TRASH)

        spans = zip(pairwise(given["cu_seq_lens_k"].tolist()), pairwise(batch["cu_seq_lens_q"].tolist()), strict=False)
        return [(seen[slice(*key)], blocks(reads[slice(*key)]), blocks(writes[slice(*query)])) for key, query in spans]

    def _record(self, work: list[Work]) -> None:
        self.has_run = True
        self.queued(self.scheduler.waiting_requests)
        self.scheduled(work, self._holdings(), len(self._free()))

    def _holdings(self) -> dict[str, BlocksByGroup]:
        tables = [allocator.block_table for allocator in self.allocators]
        names = dict.fromkeys(name for table in tables for name, blocks in table.items() if blocks)
        return {name: tuple(tuple(table.get(name, ())) for table in tables) for name in names}

    def _free(self) -> list[BlockId]:
        pool = self.cache.pool
        claimed = (leaves for group in pool._free_blocks for leaves in group.trees.values())
        cached = (allocator.ledger.cached_blocks for allocator in self.allocators)
        return [*pool.free_sectors, *chain(*claimed), *chain(*cached)]
