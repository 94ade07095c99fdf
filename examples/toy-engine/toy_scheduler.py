"""The engine under test. It knows nothing of kvspec."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Request:
    name: str
    tokens: list[int]
    last_length: int
    stop_token: int | None
    computed: int = 0
    blocks: list[int] = field(default_factory=list)


Batch = list[tuple[Request, int]]
"""Each request, with the number of its tokens to compute."""


class Scheduler:
    """First come, first served. A request gets all its blocks when it starts, so none is ever preempted."""

    def __init__(self, blocks: int, block_size: int, budget: int, seats: int) -> None:
        self.block_size, self.budget, self.seats = block_size, budget, seats
        self.free = list(range(blocks))
        self.requests: dict[str, Request] = {}

    def remove(self, name: str) -> None:
        self.free += self.requests.pop(name).blocks

    def step(self, model: Callable[[Batch], list[int]]) -> list[tuple[str, int, str | None]]:
        """Returns each new token, and why its request ends, if it does."""
        batch, results = self._schedule(), []
        for (request, count), token in zip(batch, model(batch), strict=True):
            request.computed += count
            if request.computed == len(request.tokens):
                request.tokens.append(token)
                is_full = len(request.tokens) == request.last_length
                reason = "stop" if token == request.stop_token else "length" if is_full else None
                results.append((request.name, token, reason))
                if reason:
                    self.remove(request.name)
        return results

    def _schedule(self) -> Batch:
        batch, budget = [], self.budget
        for request in list(self.requests.values())[: self.seats]:
            lacking = -(-request.last_length // self.block_size) - len(request.blocks)
            if not budget or lacking > len(self.free):
                break
            request.blocks += [self.free.pop() for _ in range(lacking)]
            batch.append((request, min(budget, len(request.tokens) - request.computed)))
            budget -= batch[-1][1]
        return batch
