"""The reference's rules of order: who is admitted, who is preempted, and when the loop waits."""

from collections.abc import Sequence

from kvspec.reference.request import Rank
from kvspec.spec.arithmetic import Blocks


def order(rank: Rank, by_priority: bool) -> tuple[object, ...]:
    """Requests are admitted by priority and arrival, or else as they were added."""
    return rank if by_priority else (rank.number,)


def victim(running: Sequence[Rank], by_priority: bool) -> Rank:
    """Preempt the last in the order. The order is total, so the first is never preempted for another."""
    return max(running, key=lambda rank: rank if by_priority else (rank.number,))


def must_make_room(refused: bool, free: Blocks) -> bool:
    """Preempt only when an allocation was refused."""
    return refused


def waits_for_itself(steps_in_flight: int) -> bool:
    """A request that is alone and refused waits for its steps in flight, which may release blocks."""
    return steps_in_flight > 0


def turns_lost(is_asker: bool, was_skipped: bool, running: int) -> int:
    """A preemption costs no other running request its turn."""
    return 0


def issues_another(has_tokens: bool, has_requests: bool) -> bool:
    """While there is room, a step with tokens is followed by another before any result is awaited."""
    return has_tokens
