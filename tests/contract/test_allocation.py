import pytest
from histories import history_of

from kvspec.contract import allocation
from kvspec.spec.trace import Audit, Drained


@pytest.mark.parametrize(("free", "block", "times"), [([0, 1, 3], 2, 0), ([0, 1, 1, 2, 3], 1, 2)])
def test_the_audit_names_the_block_that_is_not_free_exactly_once(free, block, times):
    (violation,) = allocation.nothing_is_left(history_of(declared={"pool_blocks": 4}), Drained("idle", Audit({}, free)))
    assert violation.place.block == block
    assert f"block {block} is listed {times} times" in violation.message
