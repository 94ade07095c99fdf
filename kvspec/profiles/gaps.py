"""What the profiles do not follow. A scenario that gets there is unsupported, and reported as not checked.

In most of these a release's own books are already wrong, in ways that only a copy of its code would match.
"""

from kvspec.harness.media import items_of
from kvspec.reference.request import Request
from kvspec.spec.arithmetic import Position, Tokens, round_down
from kvspec.spec.config import Config
from kvspec.spec.errors import Unsupported
from kvspec.spec.features import features_of
from kvspec.spec.layout import Layout
from kvspec.spec.scenario import Add, Scenario
from kvspec.spec.trace import Loading

_FIRST_FEATURES = {"prefix-cache", "window", "chunked-local", "mamba", "priority", "abort", "async", "spec-decode"}
_MICROBATCH: Tokens = 4096


def _gap(applies: object, what: str) -> None:
    if applies:
        raise Unsupported(f"the profile does not follow {what}")


def first_features_only(config: Config) -> str | None:
    """A whole prompt cannot be reserved, and of the features only the cache groups, order and drafts are covered."""
    beyond = features_of(Scenario(config, ())) - _FIRST_FEATURES
    return f"the profile does not cover {min(beyond)}" if beyond else no_reserves(config)


def no_reserves(config: Config) -> str | None:
    """There is no watermark, no reserve for a whole prompt, and no failed load with several groups."""
    if config.reserve_full_prompt or config.watermark_percent:
        return "this release has neither a watermark nor a reserve for a whole prompt"
    if config.load_failure != "never" and len(config.groups) > 1:
        return "this release cannot be told of a failed load with several groups"
    if config.media_size and config.prefix_cache and any(group.kind == "mamba" for group in config.groups):
        return "the profile does not follow media with cached Mamba states"
    return None


def small_pipelines_only(config: Config) -> str | None:
    """Large steps in a pipeline, which the release spreads over the stages, are not followed."""
    is_spread = config.pipeline_stages > 1 and config.token_budget > _MICROBATCH
    return f"the profile does not follow a pipeline with a budget above {_MICROBATCH}" if is_spread else None


def plain_requests_only(layout: Layout, request: Add) -> None:
    """Grammars and streaming input are not covered."""
    _gap(request.grammar or request.streaming, "grammars or streaming input")


def no_grammar_in_a_pipeline(layout: Layout, request: Add) -> None:
    """A grammar in a pipeline is not followed."""
    _gap(request.grammar and layout.pipeline_stages > 1, "a grammar in a pipeline")


def no_awkward_prompt_ends(layout: Layout, request: Add) -> None:
    """Some media around a prompt's last block are not followed, nor a pipeline's grammars and full pooling prompts."""
    edge = round_down(request.prompt_length, layout.block_size)
    ends = [item.end for item in items_of(request, layout) if item.end >= edge]
    _gap(layout.prefix_cache and (len(ends) > 1 or edge in ends), "these media around a block that output completes")
    no_grammar_in_a_pipeline(layout, request)
    is_full = request.prompt_length == layout.max_model_len
    _gap(is_full and layout.pipeline_stages > 1, "a pooling prompt of the model's length in a pipeline")


def no_synchronous_state(layout: Layout, is_asynchronous: bool, hit: Position) -> bool:
    """Every load is taken. One of a cached Mamba state is not followed if it is synchronous or comes after a hit."""
    _gap(layout.caches_states and (hit or not is_asynchronous), "this load of a cached Mamba state")
    return True


def no_cached_state(layout: Layout, is_asynchronous: bool, hit: Position) -> bool:
    """Every load is taken. It is not followed if it is of a cached Mamba state, or follows a hit in several groups."""
    _gap(hit and len(layout.groups) > 1, "a load after a hit in several groups")
    _gap(layout.caches_states, "a load of a cached Mamba state")
    return True


def plain_synchronous_failures(layout: Layout, request: Request, load: Loading) -> None:
    """A failed synchronous load is followed only at a first admission, and with full attention and nothing else."""
    is_first = request.known == request.prompt and request.preemptions == 0
    has_extras = layout.drafts or (layout.connector == "both" and layout.load_failure == "fail")
    is_plain = layout.steps_in_flight == 1 and not layout.prefix_cache and layout.groups[0].kind == "full"
    _gap(
        load.synchronous and load.fails and (has_extras or not (is_first and is_plain)),
        "this failure of a synchronous load",
    )


def clean_turn_ends(layout: Layout, request: Request, trimmed: Tokens) -> None:
    """A turn is not followed if it ends with steps in flight, on a draft, or on the edge of a cached block."""
    is_on_edge = layout.prefix_cache and request.known % layout.block_size == 0
    _gap(request.in_flight or not request.is_running or trimmed or is_on_edge, "this end of a streaming turn")


def no_turn_end_at_an_edge(layout: Layout, request: Request, trimmed: Tokens) -> None:
    """With cached windows or Mamba states, a turn is not followed if its last step may have completed a block."""
    is_selective = layout.prefix_cache and any(group.kind in ("window", "mamba") for group in layout.groups)
    _gap(is_selective and request.settled % layout.block_size <= layout.drafts, "this end of a streaming turn")


def no_forced_reset_in_flight(layout: Layout, victims: list[Request]) -> None:
    """A reset that preempts requests is not followed where steps overlap."""
    _gap(victims and layout.steps_in_flight > 1, "a reset that preempts requests while steps overlap")


def no_early_return() -> bool:
    """A victim is admitted again at once. That is not followed while its steps are still in flight."""
    _gap(True, "a victim that returns while its steps are in flight")
    return False
