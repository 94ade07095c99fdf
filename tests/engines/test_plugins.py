"""A plugin that runs from its own checkout, by its settings alone."""

from pathlib import Path

import pytest
from support import ROOT, add, scenario, searched

from kvspec.files.settings import load_settings
from kvspec.spec.errors import KvspecError
from kvspec.spec.scenario import Step
from kvspec.subjects.backends import open_engine, resolve_engine

TOY = Path(__file__).with_name("toy_plugin")
SIZES = {"block_size": 32, "token_budget": 64}


@pytest.fixture(scope="module")
def toy():
    settings = load_settings(TOY)
    with open_engine(settings.declared(settings.engine), frozenset({"abort", "mamba"})) as target:
        yield target


@pytest.mark.vllm
def test_the_plugins_platform_chooses_the_class_and_the_report_names_it(toy):
    summary = searched(toy, 12, features=["abort"])
    assert list(summary.stats.tallies) == ["ran on toy_scheduler.ToyScheduler"]
    assert not [gap for gap in summary.not_checked if "is one of" in gap]
    assert toy.backend.run(scenario(add("a", 1), **SIZES)).layout.max_running == 2
    assert toy.examine(scenario(add("lost", 1), **SIZES)).finding.violation.property == "progress"


@pytest.mark.vllm
def test_what_the_plugin_does_not_take_or_needs_its_device_for_is_not_checked(toy):
    assert list(toy.lacking) == ["mamba"]
    for case, why in (
        (scenario(add("a", 1)), "block_size is one of 32"),
        (scenario(add("a", 1), priority=True, **SIZES), "priority is not among"),
        (scenario(add("asks-the-device", 1), **SIZES), "toy_device.free_memory, which is stubbed"),
    ):
        result = toy.examine(case)
        assert result.verdict == "unsupported"
        assert why in result.reason


@pytest.mark.vllm
def test_kv_is_followed_through_the_store_of_a_real_connector(toy):
    def asked_again(first):
        events = add(first, 70, segment="text"), Step(8), add("again", 70, segment="text")
        return toy.examine(scenario(*events, connector="both", **SIZES))

    right = asked_again("first")
    assert (right.verdict, right.situations["asynchronous-load"]) == ("holds", 1)
    assert asked_again("stored-backwards").finding.key == "kv-content:wrong-kv:full"


def test_settings_go_with_the_projects_engine_and_not_with_stock_vllm(monkeypatch):
    monkeypatch.chdir(TOY)
    settings = load_settings(TOY)
    assert settings.declared("vllm@0.35.0,path=.") == "vllm@0.35.0,path=.,settings=pyproject.toml"
    assert resolve_engine(settings.declared("vllm,scheduler=a.B")).plugin.environment == {"TOY_SEATS": "2"}
    for stock in ("vllm@0.35.0", "vllm,path=..", "reference"):
        assert settings.declared(stock) == stock


def test_the_recipe_for_rbln_is_valid():
    assert resolve_engine(f"vllm,settings={ROOT}/recipes/vllm-rbln.toml").plugin.stubs


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("sizes = { blocks = [16] }", ["sizes", "block_size"]),
        ("sizes = { block_size = [] }", ["sizes.block_size"]),
        ("supports = ['lorra']", ["supports", "lorra"]),
        ("environment = { HF_HUB_OFFLINE = 0 }", ["HF_HUB_OFFLINE"]),
        ("engine_args = { --block-size = 64 }", ["--block-size", "sizes"]),
        ("engine_args = { --kv-transfer-config = 'x' }", ["--kv-transfer-config", "table"]),
    ],
)
def test_bad_settings_are_refused_by_file_and_key(tmp_path, line, words):
    (tmp_path / "pyproject.toml").write_text(f"[tool.kvspec]\nengine = 'vllm'\n{line}\n")
    with pytest.raises(KvspecError) as refusal, open_engine(load_settings(tmp_path).declared("vllm"), frozenset()):
        pass
    assert all(word in str(refusal.value) for word in ("pyproject.toml", *words))
