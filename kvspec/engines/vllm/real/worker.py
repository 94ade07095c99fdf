"""vLLM's GPU worker on a CPU, and the plugins by which a scenario's script reaches it."""

from contextlib import nullcontext
from typing import Any, ClassVar

import torch
from vllm.v1.worker import gpu_worker
from vllm.v1.worker.gpu.model_runner import GPUModelRunner
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsProcessor

from kvspec.engines.vllm.connector import ScriptedConnector
from kvspec.harness.fake_model import MEDIA, Text


class Worker(gpu_worker.Worker):  # type: ignore[misc]
    def init_device(self) -> None:
        self.device = torch.device("cpu")
        gpu_worker.init_worker_distributed_environment(self.vllm_config, 0, self.distributed_init_method, 0, "gloo")
        self.model_runner = GPUModelRunner(self.vllm_config, self.device)

    def load_model(self, **options: Any) -> None:
        super().load_model(**options)
        self.model_runner.get_model().randomize()

    def _maybe_get_memory_pool_context(self, tag: str) -> nullcontext[None]:
        return nullcontext()


class Steering(LogitsProcessor):  # type: ignore[misc]
    """Samples what the fake model would from the tokens that the runner has, so that stop tokens and drafts recur."""

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        self.tokens = req_states.all_token_ids
        self.with_media: dict[int, list[int]] = {}
        """For each seat, its prompt with the items' content where the runner has placeholders."""

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self.with_media[req_idx] = sampling_params.extra_args["with_media"]
        return True

    def apply(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
        inputs = ctx.input_ids.tolist()
        rows = zip(ctx.expanded_idx_mapping.tolist(), ctx.pos.tolist(), ctx.expanded_local_pos.tolist(), strict=True)
        logits.fill_(-torch.inf)
        for row, (seat, position, drafts) in enumerate(rows):
            tokens = self.tokens.gpu[seat, : position - drafts].tolist() + inputs[row - drafts : row + 1]
            text = Text(self.with_media[seat][at] if token == MEDIA else token for at, token in enumerate(tokens))
            logits[row, text.continuation(len(text), 1)] = 0
        return logits


class LoadingConnector(ScriptedConnector):
    """Its worker half writes real KV, at the point in a step where the runner asks for loads."""

    arriving: ClassVar[list[tuple[torch.Tensor, torch.Tensor]]] = []
    """Parts of the cache, each with what the next step loads into it."""

    def start_load_kv(self, *args: Any, **kwargs: Any) -> None:
        for part, content in self.arriving:
            part.copy_(content)

    def _nothing_to_wait_for(self, *args: Any, **kwargs: Any) -> None:
        pass

    wait_for_layer_load = save_kv_layer = wait_for_save = _nothing_to_wait_for
