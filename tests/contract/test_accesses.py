import pytest
from histories import MAMBA, history_of, keys
from support import add

from kvspec import GroupLayout, Work
from kvspec.contract.accesses import accesses_are_right
from kvspec.contract.request import Chunk
from kvspec.spec.trace import (
    Access,
)


@pytest.mark.parametrize(
    ("kind", "first", "read", "broken"),
    [
        ("full", 0, [1, 2, 3, 4, 5], []),
        ("full", 0, [1, 2, 3, 4, 0], ["kv-content:wrong-kv:full"]),
        ("full", 0, [1, 2, 3, 4, 5, 6], ["kv-content:wrong-kv:full"]),
        ("mamba", 3, [4], []),
        ("mamba", 3, [3], ["kv-content:wrong-state:mamba"]),
    ],
)
def test_a_step_may_read_its_own_token_back_but_nothing_wrong_or_later(kind, first, read, broken):
    history = history_of(add("a", 10), declared={"groups": MAMBA} if kind == "mamba" else {})
    state = history.requests["a"]
    access = Access(first, [state.text.hashes[tokens] for tokens in read], (), ())
    assert keys(accesses_are_right(history.layout, [Chunk(state, Work("a", 4, 1, accesses=(access,)), 4)])) == broken


def judged(*accesses, **declared):
    history = history_of(add("a", 10), declared=declared, a={"held": ((1,),)})
    return list(
        accesses_are_right(history.layout, [Chunk(history.requests["a"], Work("a", 1, 1, accesses=accesses), 1)])
    )


def test_a_violation_names_the_first_block_that_is_not_held():
    violation = judged(Access(0, [], (1, 2), (3,)))[0]
    assert violation.place.block == 2
    assert "uses block 2 " in violation.message


@pytest.mark.parametrize(
    ("declared", "words"), [({}, "KV for position 0"), ({"groups": MAMBA}, "state after 1 tokens")]
)
def test_a_violation_says_what_was_not_found(declared, words):
    assert words in judged(Access(0, [None], (), ()), **declared)[0].message


def test_a_group_without_its_access_is_never_passed_over():
    with pytest.raises(ValueError, match="shorter"):
        judged(Access(0, [], (), ()), groups=MAMBA * 2)


@pytest.mark.parametrize(
    ("group", "read", "block"),
    [
        (GroupLayout("full", 2), (5, 6), 6),
        (GroupLayout("full", 2), (5,), None),
        (GroupLayout("mamba", 2), (5,), 5),
        (GroupLayout("window", 2, 9), (5, 6), None),
    ],
)
def test_a_wrong_read_names_its_block_where_the_position_tells_it(group, read, block):
    history = history_of(add("a", 10), declared={"groups": (group,)}, a={"held": (read,)})
    request = history.requests["a"]
    access = Access(0, [*request.text.hashes[1:3], None], read, ())
    (violation,) = accesses_are_right(history.layout, [Chunk(request, Work("a", 3, 1, accesses=(access,)), 3)])
    assert (violation.place.position, violation.place.block) == (2, block)
