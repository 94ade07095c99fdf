import pytest
from histories import RUNNING, history_of, keys
from support import add

from kvspec import Work
from kvspec.contract import pause
from kvspec.spec.trace import Idle, Scheduled


@pytest.mark.parametrize(
    ("mode", "state", "is_allowed"),
    [
        ("keep", RUNNING, False),
        ("wait", RUNNING, True),
        ("wait", {"was_admitted": True}, True),
        ("wait", {}, False),
        ("wait", {"waited_for": {"load"}}, True),
    ],
)
def test_what_a_pause_allows(mode, state, is_allowed):
    history = history_of(add("a", 10), a=state)
    history.pause = mode
    assert keys(pause.step_is_allowed(history, Scheduled([Work("a", 0, 1)], 0))) == ["pause:scheduled"] * (
        not is_allowed
    )


def test_a_wait_is_over_for_a_loaded_request_that_has_lost_its_blocks():
    history = history_of(add("a", 10), a={"waited_for": {"load"}})
    history.pause = "wait"
    assert not keys(pause.wait_is_over(history, Idle()))
