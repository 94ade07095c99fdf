"""The fake forward pass. It takes tokens and slots from the batch, and tables from the pool, as kernels do."""

from itertools import accumulate
from typing import Any

from kvspec.engines.sglang.pools import Pool
from kvspec.harness.fake_kv import FakeKv, Stamp
from kvspec.spec.arithmetic import BlockId, Position
from kvspec.spec.layout import GroupLayout
from kvspec.spec.trace import Access, Work


class FakeModel:
    def __init__(self, scheduler: Any, groups: tuple[GroupLayout, ...], pools: list[Pool]) -> None:
        self.rows, self.allocator = scheduler.req_to_token_pool, scheduler.token_to_kv_pool_allocator
        self.runner = scheduler.tp_worker.model_runner
        self.groups, self.pools = groups, pools
        self.kv = FakeKv()
        self.memory: list[dict[int, Stamp]] = [{} for _ in groups]
        if groups[-1].kind == "mamba":
            self.rows.mamba_pool.mamba_cache.temporal.zero_()
        self.salts: dict[str, str] = {}
        self.blocks: dict[str, tuple[tuple[BlockId, ...], ...]] = {}
        """What the tables of each request named in its latest step."""

    def run(self, batch: Any) -> list[tuple[Work, int]]:
        """Each request's work, and the token that it would sample."""
        if self.groups[-1].kind == "mamba":
            # The real forward pass begins with this.
            self.runner._maybe_execute_deferred_mamba_cow_and_clear(batch)
        tokens, targets, ends = batch.input_ids.tolist(), batch.out_cache_loc.tolist(), batch.seq_lens.tolist()
        counts = [1] * len(ends) if batch.forward_mode.is_decode() else list(batch.extend_seq_lens_cpu)
        requests = zip(batch.rids, batch.req_pool_indices.tolist(), ends, counts, accumulate(counts), strict=True)
        return [
            self._run_request(name, row, end - count, tokens[upto - count : upto], targets[upto - count : upto])
            for name, row, end, count, upto in requests
        ]

    def _run_request(
        self, name: str, row: int, start: Position, tokens: list[int], targets: list[int]
    ) -> tuple[Work, int]:
        table, salt = self.rows.req_to_token[row, : start + len(tokens)].tolist(), self.salts[name]
        stamps = self.kv.stamps(len(tokens))
        sampled = self.kv.compute(stamps, tokens, self.memory[0].get(table[start - 1], 0) if start else 0, salt)
        accesses, blocks = [], []
        for group, pool, memory in zip(self.groups, self.pools, self.memory, strict=True):
            first = group.first_read(start)
            if group.kind == "mamba":
                slots = written = read = [int(self.rows.get_mamba_indices([row])[0])]
                found = self._swap_state(slots[0], stamps[-1])[: bool(start)]
            else:
                slots, written = self._in(group, table), self._in(group, targets)
                memory.update(zip(written, stamps, strict=True))
                read = slots[first:]
                found = [memory.get(slot, 0) for slot in read]
            accesses.append(Access(first, self.kv.found(found, salt), pool.blocks(read), pool.blocks(written)))
            blocks.append(pool.blocks(slots))
        self.blocks[name] = tuple(blocks)
        return Work(name, start, len(tokens), accesses=tuple(accesses)), sampled

    def _in(self, group: GroupLayout, slots: list[int]) -> list[int]:
        """The window's pool has slots of its own, which are found through the full pool's."""
        return list(self.allocator.full_to_swa_index_mapping[slots].tolist()) if group.kind == "window" else slots

    def _swap_state(self, slot: int, stamp: Stamp) -> list[Stamp]:
        """In the pool's own tensor, since SGLang copies states from slot to slot."""
        state = self.rows.mamba_pool.mamba_cache.temporal[0, slot]
        before = int(state.flatten()[0])
        state.fill_(stamp)
        return [before]
