"""The reference's rules for a request's output: when it ends, and how far steps may run ahead of it."""

from kvspec.reference.request import Request, Turn
from kvspec.reference.sizing import last_length
from kvspec.spec.arithmetic import Tokens
from kvspec.spec.layout import Layout
from kvspec.spec.scenario import Input
from kvspec.spec.trace import Ending


def ending(turn: Turn, token: int, length: Tokens, max_model_len: Tokens) -> Ending | None:
    """A turn ends with its stop token, at `max_tokens`, or at the model length."""
    if token == turn.stop_token:
        return "stop"
    return "length" if length >= last_length(turn.prompt, turn.max_tokens, max_model_len) else None


def sure_outputs(samples_in_flight: int) -> Tokens:
    """Each sampling step in flight brings at least one token, even if all its drafts are rejected."""
    return samples_in_flight


def may_guess(layout: Layout, request: Request) -> bool:
    """A Mamba state cannot go back, so a streaming request computes nothing past a token that may end its turn."""
    return not (request.asked.streaming and layout.has_states)


def rest_after_sampling(layout: Layout) -> int:
    """A request that has sampled may be in the very next step."""
    return 0


def drafts_past_grammar() -> Tokens:
    """Drafts are cut at the first that the grammar does not allow."""
    return 0


def keeps_lost_tokens(layout: Layout) -> bool:
    """What a victim's steps in flight sample is still sent to its client."""
    return True


def on_turn_end(layout: Layout, request: Request, trimmed: Tokens) -> None:
    """Every turn is followed."""


def next_turn(last: Turn, following: Input, prompt: Tokens) -> Turn:
    """Each turn has its own limits."""
    return Turn(prompt, following.max_tokens, following.stop_token)


def on_bad_grammar() -> None:
    """A request whose grammar does not compile ends with an error."""


def on_reset(layout: Layout, victims: list[Request]) -> None:
    """Every reset is followed."""
