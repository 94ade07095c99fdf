import pickle
from dataclasses import replace

import pytest
from support import assert_bad_input, kvspec, report

from kvspec.explore.exploring import explore_model
from kvspec.explore.freezer import pickled
from kvspec.explore.model import find_model, shipped_models
from kvspec.explore.walk import Limits, digest, explore
from kvspec.explore.world import World
from kvspec.profiles import PROFILES
from kvspec.profiles.twins import TWINS
from kvspec.reference.engine import SOUND
from kvspec.spec.scenario import Add, Step
from kvspec.subjects.backends import Target, reference_target

MODEL = shipped_models()["priority"].read_text()


def after(world, event):
    copy = pickle.loads(pickled(world))
    return copy.apply(event), copy


@pytest.mark.parametrize("name", shipped_models())
def test_worlds_that_are_merged_have_the_same_futures(name):
    """Whatever `canonical` leaves out must make no difference one event later, and so none ever."""
    model = find_model(name)
    arrivals = [list(model.workload.arrivals(f"r{n + 1}")) for n in range(model.workload.requests)]
    futures, worlds, merges = {}, [World(SOUND, model.config)], 0
    while worlds:
        world = worlds.pop()
        results = [after(world, event) for event in world.moves(arrivals, model.workload.aborts)]
        future = [(outcome, digest(successor)) for outcome, successor in results]
        if digest(world) in futures:
            merges += 1
            assert futures[digest(world)] == future
        else:
            futures[digest(world)] = future
            worlds += [successor for _, successor in results]
    assert merges


@pytest.mark.parametrize(
    ("broken", "model"),
    [
        ("progress", "mamba"),
        ("window-bound", "async"),
        ("kv-lifetime", "window"),
        ("conservation", "full"),
        ("step-limits", "preemption"),
        ("ledger", "preemption"),
        ("fairness", "preemption"),
        ("no-thrash", "preemption"),
        ("no-crash", "priority"),
    ],
)
def test_the_contract_is_checked_on_the_edges(broken, model):
    model = find_model(model)
    roomier = (
        replace(model, config=replace(model.config, pool_blocks=9, max_model_len=16))
        if broken == "window-bound"
        else model
    )
    found = explore(roomier, TWINS[broken], Limits())
    assert any(key.startswith(broken) for key in found.violations)


def test_the_path_to_a_violation_is_a_shortest_one():
    found = explore(find_model("preemption"), TWINS["step-limits"], Limits())
    path = found.graph.path_through(found.violations["step-limits:budget"])
    assert [found.graph.event(edge) for edge in path] == [Add("r1", (("text", 4),)), Step()]


def test_a_tie_is_a_cycle_under_the_0_18_profile_and_not_in_the_reference():
    model = find_model("priority")
    assert explore(model, PROFILES["vllm-0.18.0"], Limits()).graph.livelocks()
    assert not explore(model, SOUND, Limits()).graph.livelocks()


def test_the_covering_paths_take_every_edge():
    graph = explore(find_model("async"), SOUND, Limits()).graph
    steps, taken = graph.step_edges(), set()
    for path in graph.covering_paths():
        assert [graph.sources[edge] for edge in path] == [0, *(graph.targets[edge] for edge in path[:-1])]
        while steps[graph.targets[path[-1]]] >= 0:
            path.append(steps[graph.targets[path[-1]]])
        taken.update(path)
    assert taken == set(range(graph.edges))


def test_a_cycle_that_the_engine_does_not_confirm_blames_the_profile():
    sound = reference_target("reference")
    summary = explore_model(find_model("priority"), Target(sound.backend, "an engine", profile="vllm-0.18.0"), Limits())
    assert (summary.verdict, summary.findings) == ("inconclusive", [])
    assert "profile is wrong" in summary.reason


@pytest.mark.parametrize(("option", "words"), [("--max-states=50", "50 states"), ("--max-memory=1", "1 MB")])
def test_a_limit_is_inconclusive_and_says_how_far_it_got(tmp_path, option, words):
    assert kvspec("explore", "priority", option, "--json=report.json", cwd=tmp_path).returncode == 3
    assert words in report(tmp_path)["reason"]
    assert "every path of up to" in report(tmp_path)["reason"]


def test_a_lasso_is_printed_saved_and_drawn(tmp_path):
    (tmp_path / "mine.toml").write_text("\ufeff" + MODEL, newline="\r\n")
    result = kvspec(
        "explore", "mine.toml", "reference@vllm-0.18.0", "--graph=g.dot", "--json=report.json", cwd=tmp_path
    )
    assert result.returncode == 1
    assert "The shortest lasso has" in result.stdout
    assert (tmp_path / "g.dot").read_text().count(" -> ") == report(tmp_path)["stats"]["edges"]
    saved = report(tmp_path)["findings"][0]["scenario"]
    assert kvspec("replay", saved, "reference@vllm-0.18.0", cwd=tmp_path).returncode == 1


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("requests = 2", "request = 2", "workload.request: unknown key"),
        ("requests = 2", "requests = 0", "workload: requests must be between 1 and 16"),
        ("ties = true", 'ties = "yes"', "workload.ties: Input should be a valid boolean"),
        ("[3, 11]", "[3, 12]", "workload.prompts: a prompt of 12 tokens does not fit"),
        ("[3, 11]", "[]", "the number of prompts"),
        ("block_size = 2", "block_size = two", "not valid TOML"),
        ('"vllm-0.16.0"', '"vllm-0.1"', "expect.vllm-0.1: unknown key"),
        ('"holds"', '"fine"', "expect.reference: 'fine' is none of"),
        ("format = 1", "format = 3", "needs a newer kvspec"),
    ],
)
def test_a_mistake_in_a_model_names_the_file_the_key_and_the_cause(tmp_path, old, new, words):
    assert old in MODEL
    (tmp_path / "mine.toml").write_text(MODEL.replace(old, new))
    assert_bad_input(kvspec("explore", "mine.toml", cwd=tmp_path), "mine.toml", words)


@pytest.mark.vllm
def test_real_vllm_confirms_the_cycle_and_runs_every_edge(engine):
    summary = explore_model(find_model("priority"), engine("vllm@0.18.0"), Limits())
    assert ([finding.key for finding in summary.findings], summary.reason) == (["completion:livelock"], "")
    assert summary.stats.scenarios == len(list(summary.graph.covering_paths()))
