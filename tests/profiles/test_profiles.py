from dataclasses import fields
from inspect import getdoc

import pytest
from support import add, assert_bad_input, kvspec, scenario, searched

from kvspec.profiles import PROFILES, RULE_SETS, departures, engine_of
from kvspec.spec.config import Group
from kvspec.spec.errors import KvspecError
from kvspec.subjects.backends import InProcess
from kvspec.subjects.pair import Pair
from kvspec.subjects.verdict import examine


@pytest.mark.parametrize("name", RULE_SETS)
def test_each_rule_choice_has_a_name_and_a_sentence(name):
    for rule in fields(RULE_SETS[name]):
        choice = getattr(RULE_SETS[name], rule.name)
        assert choice.__name__.isidentifier()
        assert getdoc(choice).endswith(".")


def test_putting_one_departure_back_mends_the_mamba_hang():
    groups = (Group("full"), Group("mamba"))
    hang = scenario(add("a", 100), groups=groups, prefix_cache=True, block_size=32, token_budget=16, max_running=1)

    def verdict(*without):
        return examine(InProcess(engine_of("vllm-0.16.0", without)), hang).verdict

    assert verdict() == "violated"
    assert [name for name in departures("vllm-0.16.0") if verdict(name) == "holds"] == [
        "whole_blocks_until_first_output"
    ]


def test_a_departure_that_the_profile_lacks_is_an_error():
    assert departures("reference") == []
    with pytest.raises(KvspecError, match="no departure 'frees_at_once'"):
        engine_of("vllm-0.35.0", ["frees_at_once"])


def test_two_profiles_differ_as_a_list_of_changes(tmp_path):
    changes = kvspec("profiles", "vllm-0.16.0", "vllm-0.18.0", cwd=tmp_path).stdout
    assert "+ block_within_budget: To cache Mamba states, the budget and the threshold must each cover" in changes
    assert "victim" not in changes


def test_a_release_without_a_profile_gets_the_nearest_named(tmp_path):
    assert_bad_input(kvspec("check", "reference@vllm-0.33.0", cwd=tmp_path), "no profile", "nearest is vllm-0.35.0")


@pytest.mark.vllm
@pytest.mark.parametrize("name", PROFILES)
def test_a_profile_does_what_its_release_does(engine, name):
    names = (f"reference@{name}", name.replace("-", "@"))
    summary = searched(Pair(tuple(map(engine, names)), names), 200)
    assert (summary.verdict, summary.findings) == ("holds", [])
    assert summary.steps > 1500
