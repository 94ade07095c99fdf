"""One started engine core, and the trace that it leaves."""

from typing import Any

from kvspec.engines.names import EngineName
from kvspec.engines.vllm import hooks
from kvspec.engines.vllm.executor import Executor, Tokens
from kvspec.engines.vllm.layout import layout_of
from kvspec.engines.vllm.runner import Runner
from kvspec.spec.config import Config
from kvspec.spec.fake_model import text_of
from kvspec.spec.scenario import Add
from kvspec.spec.trace import Audit, BlocksByGroup, Ending, Output, Scheduled, Settled, Trace, changed_holdings

_ENDINGS: dict[str, Ending | None] = {"None": None, "stop": "stop", "length": "length"}


class VllmInstance:
    def __init__(self, engine: EngineName, config: Config, vllm_config: Any, trace: Trace) -> None:
        self.trace = trace
        executor = hooks.executor_class(Executor)
        self.core = hooks.new_core(vllm_config, lambda settings: executor(config, settings, self._execute))
        self.layout = layout_of(self.core, config, engine)
        self.runner = Runner(self.layout)
        self.held: dict[str, BlocksByGroup] = {}
        self.running: set[str] = set()
        self.refused: list[str] = []
        self.unsettled = 0
        hooks.watch_refusals(self.core, self.refused.append)

    def add(self, request: Add, time: int) -> None:
        self.runner.scripts[request.request] = request
        hooks.add_request(self.core, request, text_of(request.prompt).tokens, time)

    def abort(self, request: str) -> None:
        hooks.abort_request(self.core, request)

    def has_work(self) -> bool:
        return hooks.has_work(self.core)

    def step(self) -> None:
        outputs = [
            Output(sent.request_id, list(sent.new_token_ids), _ENDINGS.get(str(sent.finish_reason), "other"))
            for sent in hooks.step(self.core)
            if sent.new_token_ids or sent.finish_reason is not None
        ]
        while self.unsettled > hooks.steps_queued(self.core):
            self.unsettled -= 1
            self.trace.append(Settled(outputs))
            outputs = []

    def audit(self) -> Audit:
        return Audit(self._holdings(), [block.block_id for block in hooks.free_blocks(hooks.block_pool(self.core))])

    def _execute(self, step: Any) -> tuple[Tokens, Tokens]:
        """The engine calls this straight after it has scheduled, which is when requests hold the most."""
        results = self.runner.run(step)
        before, self.held = self.held, self._holdings()
        self.trace.append(
            Scheduled(
                work=[work for work, _ in results],
                free=hooks.free_count(hooks.block_pool(self.core)),
                held=changed_holdings(before, self.held),
                preempted=self._preempted(step),
                refused=self.refused.copy(),
                released=hooks.released_requests(step),
                zeroed=list(getattr(step, "new_block_ids_to_zero", None) or ()),
                copies=[(source, target) for source, target in getattr(step, "kv_cache_block_copies", None) or ()],
            )
        )
        self.refused.clear()
        self.unsettled += 1
        sampled = {work.request: tokens for work, tokens in results}
        return sampled, {name: self.runner.proposal(name) for name in sampled}

    def _preempted(self, step: Any) -> list[str]:
        runs = hooks.running_requests(self.core)
        stopped = {name for name in self.running if runs.get(name) is False}
        self.running = {name for name in runs if runs[name]}
        return sorted(stopped.union(getattr(step, "preempted_req_ids", None) or ()))

    def _holdings(self) -> dict[str, BlocksByGroup]:
        null = self.layout.reserved[0]
        tables = [hooks.request_blocks(manager) for manager in hooks.group_managers(self.core)]
        names = dict.fromkeys(name for table in tables for name, blocks in table.items() if blocks)
        return {
            name: tuple(
                tuple([block.block_id for block in table.get(name, ()) if block.block_id != null]) for table in tables
            )
            for name in names
        }
