import pytest

from kvspec.harness.drain import LAPS, Drain, step_limit
from kvspec.spec.trace import Output, Scheduled, Settled, Traffic, Work

LAP = [Scheduled([Work("a", 4, 4)], 0)]


def turns_until_the_end(turns):
    drain = Drain(0)
    for number, records in enumerate(turns, 1):
        drain.observe(records)
        if drain.end:
            return drain.end, number
    return None


def test_the_same_step_is_a_livelock_at_its_32nd_time():
    assert turns_until_the_end([LAP] * 40) == ("cycling", 32)


@pytest.mark.parametrize(
    "gain",
    [
        Settled([Output("b", [1])]),
        Settled([Output("b", [], "stop")]),
        Scheduled([Work("a", 4, 5)], 0),
        Scheduled([Work("b", 0, 1)], 0),
    ],
)
def test_a_token_an_ending_or_a_new_position_starts_the_count_again(gain):
    assert turns_until_the_end([LAP] * (LAPS - 1) + [[gain]] + [LAP] * 40) == ("cycling", 2 * LAPS)


@pytest.mark.parametrize("before", [[], [LAP], [[Scheduled([], 0, traffic=Traffic(is_busy=True))]]])
def test_the_17th_turn_without_work_or_a_transfer_is_a_stall(before):
    assert turns_until_the_end(before + [[]] * 20) == ("stalled", len(before) + 17)


def test_the_step_limit_is_the_documented_one():
    assert step_limit(10) == 64 * (10 + 16)
    assert turns_until_the_end([Scheduled([Work("a", at, 1)], 0)] for at in range(2000)) == ("limit", 64 * 16)
