import pytest
from histories import RUNNING, history_of, issue, keys
from support import add

from kvspec.contract import liveness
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
