from dataclasses import fields
from inspect import getdoc

import pytest
from support import assert_bad_input, kvspec, searched

from kvspec.profiles import PROFILES, RULE_SETS
from kvspec.subjects.pair import Pair


@pytest.mark.parametrize("name", RULE_SETS)
def test_each_rule_choice_has_a_name_and_a_sentence(name):
    for rule in fields(RULE_SETS[name]):
        choice = getattr(RULE_SETS[name], rule.name)
        assert choice.__name__.isidentifier()
        assert getdoc(choice).endswith(".")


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
