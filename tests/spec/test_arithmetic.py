from itertools import product

import pytest

from kvspec.spec.arithmetic import leaves_watermark
from kvspec.spec.chunks import aligned_chunk, chunk_size
from kvspec.spec.layout import GroupLayout


@pytest.mark.parametrize("kind", ["window", "chunked-local"])
def test_each_bound_is_the_worst_case_over_all_positions(kind):
    for span, block, chunk in product(range(1, 10), range(1, 6), range(1, 8)):
        group = GroupLayout(kind, block, span)
        worst = max(
            len({position // block for position in range(group.first_read(start), start + chunk)})
            for start in range(100)
        )
        assert group.bound(steps=1, chunk=chunk, drafts=0, lookahead=0, length=1000) == worst


def test_a_chunk_takes_the_tightest_limit():
    assert chunk_size(wanted=50, start=0, budget=40, threshold=0, length=100) == 40
    assert chunk_size(wanted=50, start=0, budget=40, threshold=30, length=100) == 30
    assert chunk_size(wanted=5, start=97, budget=40, threshold=30, length=100) == 2


def test_alignment_stops_at_an_edge_but_never_at_nothing():
    assert aligned_chunk(start=0, count=1200, known=1200, block=544) == 1088
    assert aligned_chunk(start=0, count=512, known=1200, block=544) == 512
    assert aligned_chunk(start=512, count=512, known=1200, block=544) == 32


def test_an_admission_may_leave_exactly_the_watermark():
    assert [leaves_watermark(taken, free=5, watermark=3) for taken in (2, 3)] == [True, False]


def test_a_mamba_chunk_stops_before_the_last_known_token():
    assert [aligned_chunk(0, 32, known, 16) for known in (32, 33)] == [16, 32]


def test_a_threshold_of_one_is_not_off():
    assert chunk_size(wanted=50, start=0, budget=40, threshold=1, length=100) == 1


def test_the_drafters_lookahead_adds_to_a_windows_bound():
    window = GroupLayout("window", 4, 4)
    assert [window.bound(steps=1, chunk=2, drafts=1, lookahead=each, length=1000) for each in (0, 1)] == [2, 3]


@pytest.mark.parametrize(
    ("block", "steps", "drafts", "states"), [(16, 1, 0, 2), (16, 2, 3, 6), (4, 2, 3, 6), (2, 2, 3, 8), (1000, 2, 3, 4)]
)
def test_mamba_holds_the_settled_state_one_for_each_edge_and_one_for_each_draft(block, steps, drafts, states):
    assert GroupLayout("mamba", block).bound(steps=steps, chunk=64, drafts=drafts, lookahead=0, length=1000) == states
