"""How vLLM's releases run ahead of a request's output, and go from turn to turn."""

from kvspec.reference.request import Request, Turn
from kvspec.spec.arithmetic import Tokens
from kvspec.spec.config import SENDERS
from kvspec.spec.layout import Layout
from kvspec.spec.scenario import Input


def counts_one_step(samples_in_flight: int) -> Tokens:
    """However many sampling steps are in flight, only one token is counted on."""
    return min(1, samples_in_flight)


def runs_ahead_on_any_model(layout: Layout, request: Request) -> bool:
    """Steps and drafts run ahead even where a streaming turn may end under a Mamba state."""
    return True


def a_round_of_the_pipeline(layout: Layout) -> int:
    """A request that has sampled sits out until that step has passed every stage."""
    return layout.pipeline_stages - 1


def first_bad_draft_too() -> Tokens:
    """Drafts are cut after the first that the grammar does not allow."""
    return 1


def producer_drops_victims_tokens(layout: Layout) -> bool:
    """What a victim's steps in flight sample is sent to its client, unless the engine has KV to deliver."""
    return layout.connector not in SENDERS


def first_max_tokens(last: Turn, following: Input, prompt: Tokens) -> Turn:
    """Every turn keeps the `max_tokens` of the first."""
    return Turn(prompt, last.max_tokens, following.stop_token)


def dies_of_a_bad_grammar() -> None:
    """The engine dies of a grammar that does not compile."""
    raise ValueError("the grammar does not compile")


def room_for_a_sample(layout: Layout, admitted: bool) -> Tokens:
    """After its first step a request stops short of the last position, even in a model that samples nothing."""
    return layout.longest_prompt + 1 if admitted else layout.max_model_len
