import pytest
from histories import issue, keys, started
from support import add

from kvspec import Work
from kvspec.contract import watermark
from kvspec.spec.trace import Scheduled


@pytest.mark.parametrize(
    ("held", "broken"),
    [({"b": ((2, 3),)}, ["watermark:reserve"]), ({"a": ((1, 4),), "b": ((2, 3),)}, []), ({}, [])],
    ids=["it takes the block", "a running request does", "a load has brought all its blocks"],
)
def test_only_an_admission_that_takes_a_block_of_the_reserve_breaks_the_watermark(held, broken):
    history = started(add("a", 16, 9), add("b", 17), blocks={"a": (1,)}, watermark=3)
    issue(history, Scheduled([], 0, {"b": ((2,),)}))
    assert keys(watermark.reserve_is_left(history, Scheduled([Work("b", 16, 1, admitted=True)], 2, held))) == broken
