"""The order in which vLLM's releases serve and preempt requests."""

from collections.abc import Sequence

from kvspec.reference.ordering import Move
from kvspec.reference.request import Rank, Request
from kvspec.spec.arithmetic import Tokens
from kvspec.spec.layout import Layout
from kvspec.spec.scenario import PauseMode


def ties_by_name(rank: Rank, by_priority: bool, is_aside: bool) -> tuple[object, ...]:
    """Requests that tie on priority and arrival go by their ids, as text. Without priorities they keep their places."""
    return (rank.priority, rank.arrival, rank.name) if by_priority else ()


def aside_first(rank: Rank, by_priority: bool, is_aside: bool) -> tuple[object, ...]:
    """Requests that are set aside go first, whatever their priority. Ties go by id, as text."""
    return not is_aside, *ties_by_name(rank, by_priority, is_aside)


def aside_if_it_had_to_wait(request: Request, was_skipped: bool) -> bool:
    """A request is set aside once it has been skipped, or if it waits for a grammar or for input."""
    return was_skipped or request.waits_for is not None


def aside_if_it_has_computed(request: Request, was_skipped: bool) -> bool:
    """A request is set aside if it has KV or is loading some."""
    return request.settled > 0 or request.waits_for == "load"


def held_under_any_pause(pause: PauseMode | None, is_aside: bool) -> bool:
    """No queued request is served under a pause, not even one that holds blocks."""
    return pause is not None


def sessions_keep_their_seats(running: int, between_turns: int) -> int:
    """A streaming request that awaits input counts as running."""
    return running + between_turns


def adapters_of_the_step(layout: Layout, running: set[str], scheduled: set[str]) -> set[str]:
    """Only the adapters in the step count. The engine dies when too many of them come to run together."""
    if len(scheduled) > layout.max_adapters:
        raise AssertionError("the running requests have too many adapters")
    return scheduled


def blocks_without_a_token(layout: Layout, count: Tokens, undrafted: Tokens) -> Move:
    """Lack of room in the encoder splits any prompt, and blocks the queue if not even one token can run."""
    return "admit" if count else "block"


def never_evicts_parked() -> bool:
    """A parked request keeps its blocks, whoever waits for them."""
    return False


def rests_in_a_pipeline(layout: Layout) -> bool:
    """In a pipeline, an empty step is followed by no other until a request arrives or a step settles."""
    return layout.pipeline_stages > 1


def longest_running_of_a_tie(running: Sequence[Rank], by_priority: bool) -> Rank:
    """Of requests that tie on priority and arrival, the victim is the one that was admitted first."""
    return max(running, key=lambda rank: (rank.priority, rank.arrival)) if by_priority else running[-1]


def preempts_itself(outstanding: int) -> bool:
    """A request that is alone and refused preempts itself."""
    return False


def loses_its_place_in_the_list(is_asker: bool, was_skipped: bool, running: int) -> int:
    """A request that preempts itself ends the step, and a victim that was skipped costs the next request its turn."""
    return running if is_asker else int(was_skipped)


def steps_while_there_are_requests(has_tokens: bool, has_requests: bool) -> bool:
    """While there is room, even an empty step is followed by another before any result is awaited."""
    return has_tokens or has_requests
