"""The order in which vLLM's releases serve and preempt requests."""

from kvspec.reference.queue import WaitingQueue
from kvspec.reference.request import Request
from kvspec.reference.scheduler import Scheduler


def _by_priority(requests: list[Request]) -> list[Request]:
    return sorted(requests, key=lambda request: (request.asked.priority, request.arrival, request.name))


class TiesByName(WaitingQueue):
    """Requests that tie on priority and arrival go by their ids, as text. Without priorities they keep their places."""

    def in_order(self) -> list[Request]:
        return _by_priority([*self]) if self.by_priority else [*self]


class AsideFirst(WaitingQueue):
    """Requests that are set aside go first, whatever their priority. Ties go by id, as text."""

    def in_order(self) -> list[Request]:
        return _by_priority(self.parked) + _by_priority(self.others) if self.by_priority else [*self]


class HeadOfTheHeapStays(WaitingQueue):
    """Under priorities, the first request set aside stays first when its next turn gives it a later arrival."""

    head: Request | None = None

    def in_order(self) -> list[Request]:
        order = super().in_order()
        return sorted(order, key=lambda request: request is not self.head) if self.by_priority else order

    def append(self, request: Request) -> None:
        super().append(request)
        if request in self.parked:
            self.head = _by_priority([self.head or request, request])[0]

    def put_back(self, request: Request) -> None:
        super().put_back(request)
        self._reorder()

    def remove(self, request: Request) -> None:
        super().remove(request)
        self._reorder()

    def _reorder(self) -> None:
        self.head = next(iter(_by_priority(self.parked)), None)


class AsideIfItHadToWait(WaitingQueue):
    """A request is set aside once it has been skipped, or if it waits for a grammar or for input."""

    def lane_of(self, request: Request) -> list[Request]:
        return self.parked if request.waits_for else self.others

    def put_back(self, request: Request) -> None:
        self.remove(request)
        self.parked.insert(0, request)


class OneQueue(WaitingQueue):
    """No request goes first for holding blocks. The order is by priority, arrival and id, or else as they stand."""

    def in_order(self) -> list[Request]:
        return _by_priority(self.others) if self.by_priority else [*self.others]

    def lane_of(self, request: Request) -> list[Request]:
        return self.others


class AsideIfItHasComputed(WaitingQueue):
    """A request is set aside if it has KV or is loading some."""

    def lane_of(self, request: Request) -> list[Request]:
        return self.parked if request.settled > 0 or request.waits_for == "load" else self.others


class HeldUnderAnyPause(Scheduler):
    """No queued request is served under a pause, not even one that holds blocks."""

    def is_paused(self, request: Request) -> bool:
        return self.pause is not None


class SessionsKeepTheirSeats(Scheduler):
    """A streaming request that awaits input counts as running."""

    def is_full(self) -> bool:
        between_turns = [request for request in self.waiting if request.waits_for == "input"]
        return len(self.running) + len(between_turns) >= self.layout.max_running


class AdaptersOfTheStep(Scheduler):
    """Only the adapters in the step count. The engine dies when too many of them come to run together."""

    def adapters_in_use(self) -> set[str]:
        return {chunk.request.asked.adapter for chunk in self.batch.chunks if chunk.request.asked.adapter}

    def schedule_running(self) -> None:
        super().schedule_running()
        if len(self.adapters_in_use()) > self.layout.max_adapters:
            raise AssertionError("the running requests have too many adapters")


class NeverEvictsParked(Scheduler):
    """A parked request keeps its blocks, whoever waits for them."""

    def parked_victim(self, asker: Request) -> Request | None:
        return None


class LongestRunningOfATie(Scheduler):
    """Of requests that tie on priority and arrival, the victim is the one that was admitted first."""

    def victim(self) -> Request:
        if not self.config.priority:
            return self.running[-1]
        return max(self.running, key=lambda request: (request.asked.priority, request.arrival))


class PreemptsItself(Scheduler):
    """A request that is alone and refused preempts itself."""

    def blocks_may_come_free(self) -> bool:
        return False


class LosesItsPlaceInTheList(Scheduler):
    """A request that preempts itself ends the step, and a victim that got no tokens has the next one passed over."""

    to_pass_over = 0

    def make_room_for(self, request: Request) -> bool:
        victim = self.victim()
        comes_earlier = self.running.index(victim) < self.running.index(request)
        was_passed_over = comes_earlier and all(chunk.request is not victim for chunk in self.batch.chunks)
        if not super().make_room_for(request) or victim is request:
            return False
        if was_passed_over:
            self.to_pass_over += 1
        return True

    def must_wait(self, request: Request) -> bool:
        if self.to_pass_over:
            self.to_pass_over -= 1
            return True
        return super().must_wait(request)

    def schedule_running(self) -> None:
        super().schedule_running()
        self.to_pass_over = 0
