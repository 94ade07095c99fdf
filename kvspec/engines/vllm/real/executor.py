"""vLLM's own executor and worker, and a read-only look at what the runner makes of each step."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, NamedTuple

import torch
from vllm.v1.executor.uniproc_executor import UniProcExecutor

from kvspec.engines.vllm.executor import Unhurried
from kvspec.engines.vllm.models import LAYERS_PER_GROUP
from kvspec.engines.worker.seam import frames_of
from kvspec.harness.player import crash_of
from kvspec.spec.arithmetic import BlockId, Position
from kvspec.spec.config import Config
from kvspec.spec.errors import Unsupported


class Forward(NamedTuple):
    """One request's part of a forward pass."""

    first: Position
    tokens: list[int]
    tables: list[list[BlockId]]
    """For each group, the blocks through which it reads."""
    slots: list[list[int]]
    """For each group, where it writes each token. Mamba's kernels do not use these."""


class RealExecutor(UniProcExecutor):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, config: Config) -> None:
        self.pages = config.pool_blocks * (LAYERS_PER_GROUP + 1 if config.lookahead else LAYERS_PER_GROUP)
        self.before: Callable[[Any], None] = lambda step: None
        self.after: Callable[[Any], None] = lambda output: None
        self.forwards: dict[str, Forward] = {}
        """Those of the latest step."""
        super().__init__(vllm_config)
        self.runner = self.driver_worker.model_runner

    def determine_available_memory(self) -> list[int]:
        (layers,) = self.get_kv_cache_layer_configs()
        return [self.pages * max(layer.spec.page_size_bytes for layer in layers.values())]

    def compile_or_warm_up_model(self) -> list[Any]:
        return []

    def execute_model(self, step: Any, non_block: bool = False) -> Any:
        self.before(step)
        with _blaming_the_interpreter():
            output = super().execute_model(step)
        self.forwards = dict(self._forwards()) if step.total_num_scheduled_tokens else {}
        return self._returned(output, non_block)

    def sample_tokens(self, grammar: Any, non_block: bool = False) -> Any:
        with _blaming_the_interpreter():
            output = super().sample_tokens(grammar)
        return self._returned(output, non_block)

    def set_drafts(self, request: str, drafts: list[int]) -> None:
        states = self.runner.req_states
        states.draft_tokens[states.req_id_to_index[request], : len(drafts)] = torch.tensor(drafts)

    def layers(self) -> dict[str, tuple[int, tuple[torch.Tensor, ...]]]:
        """Each layer's group, and the tensors of its cache. Blocks are their first dimension."""
        modules = self.vllm_config.compilation_config.static_forward_context
        groups = enumerate(self.runner.kv_cache_config.kv_cache_groups)
        caches = {name: (index, modules[name].kv_cache) for index, group in groups for name in group.layer_names}
        return {name: (index, (kv,) if torch.is_tensor(kv) else kv) for name, (index, kv) in caches.items()}

    def _returned(self, output: Any, non_block: bool) -> Any:
        if output is not None:
            # All steps that compute nothing share one object.
            self.after(output := copy(output))
        return Unhurried(output) if non_block else output

    def _forwards(self) -> Iterator[tuple[str, Forward]]:
        state, tables = self.runner.execute_model_state, self.runner.block_tables
        batch, groups = state.input_batch, self.runner.kv_cache_config.kv_cache_groups
        for row, (name, seat) in enumerate(zip(batch.req_ids, batch.idx_mapping_np, strict=True)):
            own = slice(*batch.query_start_loc_np[row : row + 2])
            lengths = tables.num_blocks.np[:, seat]
            yield (
                name,
                Forward(
                    int(batch.positions[own][0]),
                    batch.input_ids[own].tolist(),
                    [
                        table.gpu[seat, :length].tolist()
                        for table, length in zip(tables.block_tables, lengths, strict=True)
                    ],
                    [state.slot_mappings_by_layer[group.layer_names[0]][own].tolist() for group in groups],
                ),
            )


@contextmanager
def _blaming_the_interpreter() -> Iterator[None]:
    """Only the runner's own checks and lookups would fail on a GPU too. Other errors may be for want of one."""
    try:
        yield
    except Exception as error:
        is_the_runners = str(frames_of(error)[-1].f_globals.get("__name__")).startswith("vllm.v1.worker.gpu.")
        if is_the_runners and isinstance(error, AssertionError | LookupError):
            raise
        raise Unsupported(f"the runner fails under the interpreter: {crash_of(error).detail}") from error
