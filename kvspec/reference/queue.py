"""The requests that are not running."""

from collections.abc import Iterator
from itertools import chain

from kvspec.reference.request import Request


class WaitingQueue:
    def __init__(self, by_priority: bool) -> None:
        self.by_priority = by_priority
        self.parked: list[Request] = []
        self.others: list[Request] = []

    def __iter__(self) -> Iterator[Request]:
        return chain(self.parked, self.others)

    def __len__(self) -> int:
        return len(self.parked) + len(self.others)

    def rank(self, request: Request) -> tuple[int, ...]:
        """The order of service is by priority and arrival, or else as the requests were added."""
        return (request.asked.priority, request.arrival, request.number) if self.by_priority else (request.number,)

    def in_order(self) -> list[Request]:
        """Parked requests go first, so that none waits ahead of them for their blocks. Then it goes by rank."""
        return sorted(self.parked, key=self.rank) + sorted(self.others, key=self.rank)

    def lane_of(self, request: Request) -> list[Request]:
        """A request that holds blocks is parked."""
        return self.parked if request.tables else self.others

    def append(self, request: Request) -> None:
        self.lane_of(request).append(request)

    def prepend(self, victim: Request) -> None:
        self.others.insert(0, victim)

    def put_back(self, request: Request) -> None:
        """A request that a step has skipped may have taken or lost blocks, and so may change lanes."""
        self.remove(request)
        self.lane_of(request).insert(0, request)

    def remove(self, request: Request) -> None:
        (self.parked if request in self.parked else self.others).remove(request)
