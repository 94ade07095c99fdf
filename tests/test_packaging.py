"""What kvspec needs of its dependencies, what it loads, and how it does without an extra."""

import subprocess
import sys

import pytest
from support import assert_bad_input
from typer.main import get_command
from typer.testing import CliRunner

from kvspec.cli.main import app

HEAVY = {"coverage", "filelock", "huggingface_hub", "hypothesis", "jinja2", "matplotlib", "networkx", "numpy"}
HEAVY |= {"pydantic", "pytest", "torch", "tree_sitter", "yaml", "z3"}
WITHOUT_MATPLOTLIB = """
import sys
class Absent:
    def find_spec(name, *_):
        if name == "matplotlib":
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent)
import kvspec.cli.main
kvspec.cli.main.app()
"""


def python(*arguments, cwd):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)


@pytest.mark.parametrize("arguments", [["-c", "import kvspec"], ["-m", "kvspec", "--help"]])
def test_importing_and_help_load_no_heavy_library(tmp_path, arguments):
    result = python("-X", "importtime", *arguments, cwd=tmp_path)
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert (result.returncode, "kvspec" in loaded, loaded & HEAVY) == (0, True, set())


def test_typer_shows_each_commands_help_and_names_a_missing_argument():
    for name in get_command(app).commands:
        result = CliRunner().invoke(app, [name, "--help"])
        assert (result.exit_code, "Usage:" in result.output) == (0, True), name
    result = CliRunner().invoke(app, ["docs"])
    assert (result.exit_code, "Missing argument" in result.output) == (2, True)


@pytest.mark.parametrize("arguments", [["buckets", "--max-model-len=1024", "--plot=plot.png"], ["docs", "pages"]])
def test_a_picture_without_the_extra_is_refused_before_any_work(tmp_path, arguments):
    result = python("-c", WITHOUT_MATPLOTLIB, *arguments, cwd=tmp_path)
    assert_bad_input(result, 'pip install ".[plots]"')
    assert (result.stdout, list(tmp_path.iterdir())) == ("", [])
