import pytest
from histories import history_of, issue, keys
from support import add

from kvspec.contract.transfers import Transfers
from kvspec.spec.trace import Loading, Scheduled, Settled, Traffic


@pytest.mark.parametrize("settled", [0, 1, 2])
@pytest.mark.parametrize("user", [0, 1])
def test_a_load_races_only_with_steps_that_have_not_settled(user, settled):
    history = history_of(add("a", 10), a={"held": ((3,),)})
    transfers = Transfers(history)
    for number in range(2):
        issue(history, step := Scheduled([], 0), settles=False)
        assert not keys(transfers.check(step, [([3], [0])] * (number == user)))
    for _ in range(settled):
        history.enter(Settled([]))
    step = Scheduled([], 0, traffic=Traffic(loads=[Loading("a", 0, 8, 8, False, ((3,),))]))
    issue(history, step, settles=False)
    assert keys(transfers.check(step, [])) == ["kv-lifetime:load-race"] * (user >= settled)


@pytest.mark.parametrize(
    ("held", "touched", "zeroed", "key"),
    [
        ((3, 4, 5), [1, 2], [], "kv-lifetime:load-race"),
        ((3, 4, 5), [], [4, 5], "zeroing:loaded-block"),
        ((3,), [], [], "kv-lifetime:load"),
    ],
)
def test_a_violation_points_to_the_first_block_of_a_load_that_it_concerns(held, touched, zeroed, key):
    history = history_of(add("a", 50))
    step = Scheduled(
        [], 0, {"a": (held,)}, zeroed=zeroed, traffic=Traffic([Loading("a", 0, 48, 48, False, ((3, 4, 5),))])
    )
    issue(history, step, settles=False)
    violations = list(Transfers(history).check(step, [([3, 4, 5], touched)]))
    assert (keys(violations), violations[0].place.block) == ([key], 4)
    assert "block 4" in violations[0].message
