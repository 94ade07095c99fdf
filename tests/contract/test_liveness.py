import pytest
from histories import MAMBA, RUNNING, history_of, issue, keys
from support import add

from kvspec.contract import liveness
from kvspec.spec.layout import EncoderLayout
from kvspec.spec.trace import Scheduled


@pytest.mark.parametrize(
    ("refused", "states", "key"),
    [
        ([], {}, "progress:zero-tokens"),
        (["a"], {"b": RUNNING | {"held": ((1,),)}}, "progress:never-fits"),
        (["a"], {"a": {"held": ((1,),)}}, "progress:never-fits:parked"),
        (["a"], {"b": {"held": ((1,),)}}, "progress:never-fits:behind-parked"),
    ],
)
def test_four_empty_steps_are_allowed_and_a_fifth_is_not(refused, states, key):
    history, empty, seen = history_of(add("a", 10), add("b", 10), **states), Scheduled([], 0, refused=refused), []
    for _ in range(5):
        issue(history, empty)
        seen.append(keys(liveness.progress(history, empty)))
    assert seen == [[], [], [], [], [key]]


def stall(request, refused=(), state=None, **declared):
    history = history_of(request, declared=declared, a=state or {})
    history.empty_steps = 5
    (violation,) = liveness.progress(history, Scheduled([], 2, refused=list(refused)))
    return violation.message


STATES = {"groups": MAMBA, "prefix_cache": True}
WHOLE_ITEMS = {"encoder": EncoderLayout(False, 20, 20, 20, whole_items=True)}
EDGES = "but Mamba states are cached only at block edges (block_size 16)"


@pytest.mark.parametrize(
    ("declared", "room"),
    [
        (STATES | {"token_budget": 15}, f"15 of its tokens (token_budget 15), {EDGES}"),
        (
            STATES | {"token_budget": 16, "draft_slots": 1},
            f"15 of its tokens (token_budget 16, less 1 for the drafter), {EDGES}",
        ),
        (STATES | {"long_prefill_threshold": 8}, f"8 of its tokens (token_budget 8), {EDGES}"),
        (
            WHOLE_ITEMS | {"token_budget": 256, "long_prefill_threshold": 1},
            "1 of its tokens (long_prefill_threshold 1), but its item of 20 tokens stays whole",
        ),
        ({"drafts": 8}, "8 of its tokens (token_budget 8), but a token with its drafts takes 9 (drafts 8)"),
        (STATES | {"token_budget": 16}, ""),
        ({"groups": MAMBA}, ""),
        ({"drafts": 7}, ""),
        ({"encoder": EncoderLayout(False, 20, 20, 20)}, ""),
    ],
)
def test_a_stall_quotes_a_limit_only_if_it_is_too_small(declared, room):
    message = stall(add("a", 20, media=("a",)), **declared)
    assert message.partition("no allocation is refused")[2] == (room and f": a step has room for {room}")


def test_what_a_stalled_request_has_computed_needs_no_room():
    assert "its 9 tokens stay whole" in stall(add("a", 20), state={"computed": 11}, whole_prompts=True)
    assert stall(add("a", 20, media=("a",)), state={"computed": 20}, **WHOLE_ITEMS).endswith("is refused")


def test_a_refusal_says_what_keeps_the_blocks():
    assert stall(add("a", 20), "a").endswith("is refused blocks with 2 of 1024 free")
    assert stall(add("a", 20), "a", {"held": ((1,),)}, watermark=3).endswith(
        "free and a watermark of 3, while blocks are held in the queue by a"
    )
