import pytest
from histories import MAMBA, history_of
from support import add

from kvspec import Work
from kvspec.contract.columns import blocks_in, state_access
from kvspec.contract.request import Chunk


@pytest.mark.parametrize(
    ("start", "accepted", "writes"),
    [
        (14, 0, {1: 15, 2: None, 3: None}),
        (14, 1, {0: 16, 1: 15, 2: 16, 3: None}),
        (15, 0, {0: 16, 1: 16, 2: None, 3: None}),
        (16, 2, {1: 17, 2: 18, 3: 19}),
    ],
)
def test_a_mamba_step_leaves_a_state_for_each_draft_and_saves_the_one_at_an_edge(start, accepted, writes):
    request = history_of(add("a", 10)).requests["a"]
    access = state_access(MAMBA[0], Chunk(request, Work("a", start, 3, drafts=2, accepted=accepted), start), 0)
    assert (access.writes, access.result) == (writes, 1 + accepted)


def test_a_lookahead_past_the_table_touches_no_block():
    assert blocks_in([([7, 8], range(1, 3))]) == {8}
