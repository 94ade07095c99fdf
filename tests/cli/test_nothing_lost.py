"""No output replaces an input, no file is left half written, and findings outlive the files."""

import resource
import shutil
import signal
import subprocess
from importlib.metadata import version

import pytest
from support import KVSPEC, ROOT, assert_bad_input, kvspec
from typer.testing import CliRunner

from kvspec.cli import judging
from kvspec.cli.main import app

HANG = ROOT / "docs/findings/mamba-rounding.json"
CHECK = ("check", "reference@vllm-0.16.0", "--corpus=saved", "--scenarios=1", "--seed=1", "--jobs=1")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "saved").mkdir()
    shutil.copy(HANG, tmp_path / "saved/hang.json")
    return tmp_path


def on_a_full_disk(folder, *arguments):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))

    return subprocess.run([*KVSPEC, *arguments], cwd=folder, capture_output=True, text=True, preexec_fn=limit)


@pytest.mark.parametrize(
    "arguments",
    [
        [*CHECK, "--json=saved/hang.json"],
        [*CHECK, "--junit=./saved/../saved/hang.json"],
        ["replay", "saved/hang.json", "reference", "--summary=saved/hang.json"],
        ["export", "saved/hang.json", "vllm@0.16.0", "--out=saved/hang.json"],
    ],
    ids=lambda arguments: f"{arguments[0]} {arguments[-1]}",
)
def test_no_output_replaces_an_input(folder, arguments):
    assert_bad_input(kvspec(*arguments, cwd=folder), "hang.json")
    assert (folder / "saved/hang.json").read_bytes() == HANG.read_bytes()


def test_an_unwritable_folder_is_noticed_before_the_search(folder):
    result = kvspec(*CHECK, "--out=saved/hang.json/findings", cwd=folder)
    assert_bad_input(result, "findings")
    assert not result.stdout


def test_a_write_that_is_cut_short_leaves_the_old_file_and_the_findings_are_printed(folder):
    update = (*CHECK, "--baseline=known.json", "--update-baseline")
    assert kvspec(*update, cwd=folder).returncode == 0
    (folder / "known.json").write_text(before := (folder / "known.json").read_text() + "\n")
    assert_bad_input(on_a_full_disk(folder, *update), "known.json")
    assert (folder / "known.json").read_text() == before
    result = on_a_full_disk(folder, *CHECK)
    assert_bad_input(result, "cannot write")
    assert "progress:zero-tokens" in result.stdout
    assert not list(folder.glob("kvspec-findings/*"))


@pytest.mark.parametrize(
    ("trouble", "words"), [(MemoryError(), "out of memory"), (OSError(28, "No space left"), "No space left")]
)
def test_a_trouble_of_our_own_is_one_line(monkeypatch, trouble, words):
    def fail(*arguments):
        raise trouble

    monkeypatch.setattr(judging, "check", fail)
    result = CliRunner().invoke(app, ["check", "reference"])
    assert (result.exit_code, result.output) == (2, f"kvspec: {words}\n")


def test_the_version_is_the_packages(tmp_path):
    assert kvspec("--version", cwd=tmp_path).stdout == f"kvspec {version('kvspec')}\n"
