"""The order in which vLLM's releases serve and preempt requests."""

from collections.abc import Sequence

from kvspec.reference.request import Rank


def ties_by_name(rank: Rank, by_priority: bool) -> tuple[object, ...]:
    """Requests that tie on priority and arrival are admitted in the order of their ids, as text."""
    return (rank.priority, rank.arrival, rank.name) if by_priority else (rank.number,)


def longest_running_of_a_tie(running: Sequence[Rank], by_priority: bool) -> Rank:
    """Of requests that tie on priority and arrival, the victim is the one that was admitted first."""
    return max(running, key=lambda rank: (rank.priority, rank.arrival)) if by_priority else running[-1]


def preempts_itself(steps_in_flight: int) -> bool:
    """A request that is alone and refused preempts itself."""
    return False


def loses_its_place_in_the_list(is_asker: bool, was_skipped: bool, running: int) -> int:
    """A request that preempts itself ends the step, and a victim that was skipped costs the next request its turn."""
    return running if is_asker else int(was_skipped)


def while_there_are_requests(has_tokens: bool, has_requests: bool) -> bool:
    """While there is room, even an empty step is followed by another before any result is awaited."""
    return has_tokens or has_requests
