import os
import runpy
import sys

import pytest
from exported import run_exported, run_on_release
from support import ROOT, add, assert_bad_input, in_process, kvspec, scenario

from kvspec.cli.exporting import exported_files
from kvspec.engines.names import parse_engine
from kvspec.engines.process import Launch
from kvspec.engines.vllm.launch import launch
from kvspec.files.scenarios import load_scenario
from kvspec.profiles.twins import TWINS
from kvspec.standalone.sources import needed_sources
from kvspec.standalone.writer import standalone_test
from kvspec.subjects.backends import quietly

HANG = ROOT / "docs/findings/mamba-rounding.json"

TOY_ENGINE = """\
import os

from kvspec.reference.engine import Reference
from kvspec.spec.errors import Refused, Unsupported
from kvspec.profiles.twins import TWINS


class Adapter:
    description = version = "toy"

    def __init__(self, engine):
        self.state = os.environ["TOY"]

    def start(self, config, trace):
        if config.token_budget == 32 and self.state in ("refuses", "lacks-the-knob"):
            raise (Refused if self.state == "refuses" else Unsupported)("no")
        if config.prefix_cache and self.state == "refuses-the-feature":
            raise Refused("no")
        return (TWINS["step-limits"] if self.state == "faulty" else Reference()).start(config, trace)

    def disown(self, error):
        pass
"""


@pytest.mark.vllm
def test_the_mamba_hang_fails_on_its_release_and_passes_on_a_later_one(engine, tmp_path):
    target = engine("vllm@0.16.0")
    files = exported_files(target.examine(load_scenario(HANG)).finding, parse_engine("vllm@0.16.0"), target)
    (_, report), (name, test) = files.items()
    assert all(words in report for words in ("vLLM 0.16.0", "--mamba-cache-mode align", "schedule nothing", name))
    assert "reserve-full-isl" not in report
    assert not any(str(folder) in report + test for folder in (ROOT, os.environ["HOME"] + "/"))
    (tmp_path / name).write_text(test)
    for release, status, words in (("0.16.0", 1, "progress:zero-tokens on vLLM 0.16.0"), ("0.35.0", 0, "1 passed")):
        result = run_on_release(tmp_path / name, release)
        assert (result.returncode, words in result.stdout) == (status, True), result.stdout


@pytest.mark.parametrize(
    ("state", "status", "words"),
    [
        ("faulty", 1, "step-limits:budget on toy"),
        ("refuses", 0, "passes because the config is refused"),
        ("lacks-the-knob", 1, "NOT CHECKED"),
        ("refuses-the-feature", 1, "NOT CHECKED"),
    ],
)
def test_an_exported_test_passes_only_on_what_it_has_checked(tmp_path, state, status, words):
    failing = scenario(add("'''\\ $name é", 40), token_budget=32, prefix_cache=True)
    finding = in_process(TWINS["step-limits"]).examine(failing).finding
    # A file of hooks is bundled with what it imports, so here it can be a whole engine.
    (tmp_path / "toy.py").write_text(TOY_ENGINE)
    name, how = parse_engine(f"vllm,adapter={tmp_path / 'toy.py'}"), Launch("", "adapter_hooks", [], {}, "")
    (tmp_path / "test_it.py").write_text(standalone_test(finding, name, how, "toy"))
    result = run_exported(tmp_path / "test_it.py", os.path.realpath(sys.executable), [], TOY=state)
    assert (result.returncode, words in result.stdout) == (status, True), result.stdout


def test_the_harness_is_kvspecs_own_source_and_the_scenario_survives(tmp_path):
    failing = scenario(add("'''\\ $name é", 40, drafting=((2, 1),)), token_budget=32)
    finding, name = in_process(TWINS["step-limits"]).examine(failing).finding, parse_engine("vllm")
    (tmp_path / "test_it.py").write_text(standalone_test(finding, name, launch(name, quietly), '"""\\'))
    exported, names = runpy.run_path(tmp_path / "test_it.py"), {}
    assert all(text == (ROOT / file).read_text() for file, text in exported["HARNESS"].items())
    assert "kvspec/contract/judge.py" in exported["HARNESS"]
    exec(exported["SCENARIO"], names)
    assert names["scenario"] == failing


def test_modules_are_found_by_import_and_by_name():
    assert "kvspec/engines/vllm/platform.py" in needed_sources(["kvspec.engines.vllm.plugin"])
    found = needed_sources(["kvspec.engines.client"])
    assert {"kvspec/__init__.py", "kvspec/engines/worker/main.py", "kvspec/harness/player.py"} <= found.keys()
    assert not any(file.startswith("kvspec/cli") for file in found)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [([HANG], "name a real engine"), ([HANG, "vllm", f"--out={HANG}"], "not a folder")],
    ids=["reference", "out"],
)
def test_bad_input_gets_one_message_and_writes_nothing(tmp_path, arguments, words):
    assert_bad_input(kvspec("export", *arguments, cwd=tmp_path), words)
    assert list(tmp_path.iterdir()) == []
