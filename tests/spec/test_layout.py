import pytest

from kvspec import Config, Group, plain_layout
from kvspec.spec.difference import parse_kinds
from kvspec.spec.sizes import LONG_OUTPUTS, fitted, habit
from kvspec.spec.trace import Scheduled


def test_only_a_draft_model_takes_a_share_of_the_budget():
    assert [Config(drafter=each, drafts=3).draft_slots for each in ("eagle", "draft-model")] == [0, 1]


def test_states_are_cached_with_both_mamba_and_a_prefix_cache():
    mixes = [("mamba", True), ("mamba", False), ("full", True)]
    layouts = (plain_layout(Config(groups=(Group(kind),), prefix_cache=caches)) for kind, caches in mixes)
    assert [each.caches_states for each in layouts] == [True, False, False]


def test_a_plain_adapter_need_not_tell_its_worker_of_endings():
    assert not plain_layout(Config()).tells_worker


def test_a_step_may_leave_out_the_blocks_that_a_request_keeps():
    assert Scheduled([], 0, {"a": ((9,),)}, kept={"a": (2,)}).holding("a", ((1, 2, 3),)) == ((1, 2, 9),)
    with pytest.raises(ValueError, match="shorter"):
        Scheduled([], 0, {"a": ((9,),)}, kept={"a": (2,)}).holding("a", ((1, 2), (3, 4)))


def test_a_config_is_fitted_to_the_roomiest_value_that_an_engine_takes():
    sizes = {"block_size": [64, 128], "max_running": [4, 8], LONG_OUTPUTS: [30]}
    assert fitted(Config(), sizes) == Config(block_size=128)
    assert (habit(sizes, LONG_OUTPUTS), habit({}, LONG_OUTPUTS)) == (30, 0)


def test_kinds_of_difference_may_come_with_spaces_and_a_trailing_comma():
    assert parse_kinds(["blocks, timing,"]) == {"blocks", "timing"}
