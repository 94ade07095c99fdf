"""The reference's rules of order: who is admitted, who is preempted, and when the loop waits."""

from collections.abc import Sequence
from typing import Literal

from kvspec.reference.request import Rank, Request
from kvspec.spec.arithmetic import Blocks, Tokens
from kvspec.spec.layout import Layout
from kvspec.spec.scenario import PauseMode

Move = Literal["admit", "skip", "block"]
"""What becomes of a queued request in a step. One that blocks keeps all behind it waiting."""


def order(rank: Rank, by_priority: bool, is_aside: bool) -> tuple[object, ...]:
    """Requests that are set aside go first. Then it goes by priority and arrival, or else as they were added."""
    return not is_aside, rank if by_priority else rank.number


def sets_aside(request: Request, was_skipped: bool) -> bool:
    """A request that holds blocks is set aside, so that none waits for them ahead of it."""
    return bool(request.tables)


def is_held(pause: PauseMode | None, is_aside: bool) -> bool:
    """A pause keeps requests in the queue. One that waits for requests still serves those that are set aside."""
    return pause == "keep" or (pause == "wait" and not is_aside)


def seats_taken(running: int, between_turns: int) -> int:
    """Only running requests count toward the limit."""
    return running


def adapters_in_use(layout: Layout, running: set[str], scheduled: set[str]) -> set[str]:
    """A running request keeps its adapter's slot, even in a step that leaves it out."""
    return running


def awaits_lost_steps() -> bool:
    """A victim is not admitted again until its steps in flight have brought their tokens."""
    return True


def short_of_media(layout: Layout, count: Tokens, undrafted: Tokens) -> Move:
    """A request that lacks room in the encoder for its first token, or for a prompt that stays whole, is skipped."""
    return "admit" if count >= (1 if layout.chunked_prefill else undrafted) else "skip"


def evicts_parked() -> bool:
    """A request that is alone and refused takes the blocks of parked requests."""
    return True


def victim(running: Sequence[Rank], by_priority: bool) -> Rank:
    """Preempt the last in the order. The order is total, so the first is never preempted for another."""
    return max(running, key=lambda rank: rank if by_priority else (rank.number,))


def must_make_room(refused: bool, free: Blocks) -> bool:
    """Preempt only when an allocation was refused."""
    return refused


def waits_for_itself(outstanding: int) -> bool:
    """A request that is alone and refused waits for steps and transfers under way, which may release blocks."""
    return outstanding > 0


def turns_lost(is_asker: bool, was_skipped: bool, running: int) -> int:
    """A preemption costs no other running request its turn."""
    return 0


def issues_another(has_tokens: bool, has_requests: bool) -> bool:
    """While there is room, a step with tokens is followed by another before any result is awaited."""
    return has_tokens


def rests_after_empty_step(layout: Layout) -> bool:
    """An empty step does not hold up the next."""
    return False
