"""Shows the toy scheduler to kvspec."""

from types import MappingProxyType

from toy_scheduler import Batch, Request, Scheduler

import kvspec


class ToyEngine:
    sizes = MappingProxyType({"chunked_prefill": [True], "long_prefill_threshold": [0], "reserve_full_prompt": [False]})

    def start(self, config: kvspec.Config, trace: kvspec.Trace) -> kvspec.Instance:
        kvspec.require_only(config, "pool_override")
        if config.groups != (kvspec.Group("full"),):
            raise kvspec.Unsupported("the toy has only full attention")
        if config.pool * config.block_size < config.max_model_len:
            raise kvspec.Refused("the pool cannot hold one full-length request")
        return ToyInstance(config, trace)


class ToyInstance(kvspec.Recorder):
    def __init__(self, config: kvspec.Config, trace: kvspec.Trace) -> None:
        super().__init__(kvspec.plain_layout(config), trace)
        self.scheduler = Scheduler(config.pool, config.block_size, config.token_budget, config.max_running)
        self.kv = kvspec.FakeKv()
        self.memory: dict[tuple[int, int], int] = {}
        """The stamp in each slot, by block and offset."""

    def add(self, request: kvspec.Add, time: int) -> None:
        tokens, max_tokens = self.plain_request(request)
        name = request.request
        self.scheduler.requests[name] = Request(name, tokens, len(tokens) + max_tokens, request.stop_token)

    def abort(self, request: str) -> None:
        self.scheduler.remove(request)

    def has_work(self) -> bool:
        return bool(self.scheduler.requests)

    def step(self) -> None:
        results = self.scheduler.step(self._model)
        self.settled([kvspec.Output(name, [token], reason) for name, token, reason in results])

    def audit(self) -> kvspec.Audit:
        held = {name: (tuple(request.blocks),) for name, request in self.scheduler.requests.items()}
        return kvspec.Audit(held, list(self.scheduler.free))

    def _model(self, batch: Batch) -> list[int]:
        """Stands in for the forward pass, and records the step."""
        results = [self._compute(request, count) for request, count in batch]
        pool = self.audit()
        self.scheduled([work for work, _ in results], pool.held, len(pool.free))
        return [token for _, token in results]

    def _compute(self, request: Request, count: int) -> tuple[kvspec.Work, int]:
        start, size = request.computed, self.layout.block_size
        slots = [(request.blocks[position // size], position % size) for position in range(start + count)]
        past, stamps = [self.memory.get(slot, 0) for slot in slots[:start]], self.kv.stamps(count)
        token = self.kv.compute(stamps, request.tokens[start : start + count], past[-1] if past else 0)
        self.memory.update(zip(slots[start:], stamps, strict=True))
        blocks = tuple(block for block, _ in slots)
        access = kvspec.Access(0, self.kv.found(past), read=blocks[:start], written=blocks[start:])
        return kvspec.Work(request.name, start, count, accesses=(access,)), token
