"""Hooks: the scheduler's half of a real KV connector is watched, and its worker half is played."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from vllm.distributed.kv_transfer.kv_connector.v1 import base

from kvspec.engines.inspection import is_a, overwrite
from kvspec.engines.vllm.release import has
from kvspec.harness.outside import Outside
from kvspec.spec.arithmetic import BlockId, Position
from kvspec.spec.layout import Layout
from kvspec.spec.scenario import MAX_DELAY, Add
from kvspec.spec.trace import BlocksByGroup, Loading, Traffic

_OFFLOADING = "vllm.distributed.kv_transfer.kv_connector.v1.offloading.common"


class Job(NamedTuple):
    """A transfer that the connector orders by number, besides what vLLM's interface shows."""

    number: int
    request: str
    stored: dict[BlockId, BlockId]
    """For each block of the pool, its place in the store. Empty if they do not pair up."""
    is_load: bool


def transfer_parameters(request: Add, layout: Layout) -> dict[str, object]:
    """The `kv_transfer_params` that a prefill/decode proxy adds. Without them NixlConnector moves nothing."""
    if request.streaming:
        return {}
    if any(load.tokens for load in request.loads[:1]):
        # Only the worker half would call on this address, and that does not run.
        peer = {"remote_engine_id": "prefiller", "remote_host": "127.0.0.1", "remote_port": 0, "tp_size": 1}
        blocks = [[1] for _ in layout.groups] if has("SupportsHMA") else [1]
        return {"do_remote_prefill": True, "remote_request_id": request.request, "remote_block_ids": blocks, **peer}
    # By design, a prefiller cuts the last token off a Mamba model's prompt, which the ledger would take for a loss.
    return {"do_remote_decode": True} if request.send_steps and not layout.has_states else {}


def ordered_jobs(step: Any) -> list[Job]:
    """Those of OffloadingConnector. Other connectors are told of ended transfers by request alone."""
    if not _has_jobs(orders := step.kv_connector_metadata):
        return []
    return [
        *(Job(number, job.req_id, _paired(*reversed(_ends(job))), True) for number, job in orders.load_jobs.items()),
        *(Job(number, job.req_id, _paired(*_ends(job)), False) for number, job in orders.store_jobs.items()),
    ]


def awaited_jobs(step: Any) -> set[int]:
    """The jobs that the worker must see to their end before it runs this step."""
    orders = step.kv_connector_metadata
    return set(orders.jobs_to_flush or ()) if _has_jobs(orders) else set()


def report_jobs(output: Any, ended: list[int], workers: int) -> None:
    report = import_module(_OFFLOADING).OffloadingWorkerMetadata(dict.fromkeys(ended, workers))
    overwrite(output.kv_connector_output, "kv_connector_worker_meta", report)


def _has_jobs(orders: Any) -> bool:
    return has("load_jobs") and isinstance(orders, import_module(_OFFLOADING).OffloadingConnectorMetadata)


def _ends(job: Any) -> Any:
    return job.transfer_spec if hasattr(job, "transfer_spec") else (job.src_spec, job.dst_spec)


def _paired(pool: Any, store: Any) -> dict[BlockId, BlockId]:
    blocks, places = (
        list(pool.block_ids),
        list(store.block_ids) if is_a(store, "BlockIDsLoadStoreSpec", "CPULoadStoreSpec") else [],
    )
    if len(blocks) != len(places):
        return {}
    return {int(block): -1 - int(place) for block, place in zip(blocks, places, strict=True)}


class Watched(Outside):
    """The connector decides what is loaded and sent. A request's script only says how long that takes."""

    def __init__(self, layout: Layout, connector: Any) -> None:
        super().__init__(layout)
        self.answers: dict[str, tuple[Position, bool]] = {}
        self.load_jobs: dict[str, int] = {}
        self.store_jobs: dict[int, tuple[Job, int]] = {}
        """Each with the steps that it has left."""
        self.ended_jobs: list[int] = []
        self.steps_without_cause = 0
        _watch(connector, "get_num_new_matched_tokens", self._on_answer)
        _watch(connector, "update_state_after_alloc", self._on_blocks)
        _watch(connector, "request_finished", lambda answer, request, blocks: self._on_end(answer, request, [blocks]))
        if has("SupportsHMA") and isinstance(connector, base.SupportsHMA):
            _watch(connector, "request_finished_all_groups", self._on_end)

    def take_orders(self, step: Any) -> None:
        """A store begins after the step that orders it."""
        jobs, awaited = ordered_jobs(step), awaited_jobs(step)
        for job in jobs:
            if job.is_load:
                self._on_load_job(job)
            else:
                self.store_jobs[job.number] = job, 1 + (self.requests[job.request].send_steps or 1)
        self.ended_jobs = [number for number, (_, left) in self.store_jobs.items() if left == 1 or number in awaited]
        self.traffic.stores = [
            pair for number in self.ended_jobs for pair in self.store_jobs.pop(number)[0].stored.items()
        ]
        self.store_jobs = {number: (job, left - 1) for number, (job, left) in self.store_jobs.items()}

    def step(self) -> Traffic:
        is_under_way = bool(self.due or self.store_jobs or self.ended_jobs)
        traffic = super().step()
        self.ended_jobs += [
            self.load_jobs.pop(load.request) for load in traffic.loaded if load.request in self.load_jobs
        ]
        # A connector that puts off its answer for ever must not excuse the engine for ever.
        self.steps_without_cause = 0 if is_under_way or not traffic.unanswered else self.steps_without_cause + 1
        traffic.is_busy = is_under_way or 0 < self.steps_without_cause <= MAX_DELAY
        return traffic

    def report(self, output: Any) -> None:
        if self.ended_jobs:
            report_jobs(output, self.ended_jobs, self.layout.pipeline_stages)

    def _on_answer(self, answer: tuple[int | None, bool], request: Any, local: Position) -> None:
        if answer[0] is None:
            self.traffic.unanswered.append(request.request_id)
        else:
            self.answers[request.request_id] = local, answer[1]

    def _on_blocks(self, _: None, request: Any, blocks: Any, tokens: int) -> None:
        name = request.request_id
        if tokens and name in self.answers:
            start, is_asynchronous = self.answers.pop(name)
            end, scripts = start + tokens, self.requests[name].loads
            delay = max(1, scripts[0].steps) if scripts else 1
            self.loads[name] = Loading(name, start, end, end, not is_asynchronous, _tables(blocks.get_block_ids()))
            self.traffic.loads.append(self.loads[name])
            self.due["load", name] = 1 + delay if is_asynchronous else 1

    def _on_load_job(self, job: Job) -> None:
        self.load_jobs[job.request] = job.number
        self.loads[job.request].sources = job.stored or None

    def _on_end(self, answer: tuple[bool, Any], request: Any, blocks: Any) -> None:
        if answer[0]:
            self.due["send", request.request_id] = self.requests[request.request_id].send_steps or 1
            self.traffic.sends[request.request_id] = _tables(blocks)


def _tables(blocks: Any) -> BlocksByGroup:
    return tuple(map(tuple, blocks))


def _watch(connector: Any, name: str, on_return: Callable[..., None]) -> None:
    method = getattr(connector, name)

    def watched(*args: Any) -> Any:
        answer = method(*args)
        on_return(answer, *args)
        return answer

    setattr(connector, name, watched)
