"""The commands in the README and the manual."""

import re
import shlex

import pytest
from support import ROOT, kvspec
from typer.main import get_command

from kvspec.cli.main import app

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
STAND_INS = {"vllm": "reference", "vllm@0.35.0": "reference"}
STAND_INS |= {f"vllm@{release}": f"reference@vllm-{release}" for release in ("0.16.0", "0.18.0")}
"""A real release takes ten seconds to start, and has tests of its own."""
SMALL = {"--time": "0.5", "--scenarios": "8"}


def commands(page):
    for block in re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        for line in block.replace("\\\n", " ").splitlines():
            if "kvspec" in (words := shlex.split(line, comments=True)):
                yield words[words.index("kvspec") + 1 :]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_command_parses_and_its_files_and_links_exist(page):
    for name, *arguments in commands(page):
        get_command(app).commands[name].make_context(name, arguments.copy())
        assert all((ROOT / word).exists() for word in arguments if word.startswith("docs/"))
    for link in re.findall(r"\]\((?!https:|#)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists()


@pytest.mark.parametrize(
    ("page", "statuses"),
    [
        ("index.md", [0, 1]),
        ("mamba-hang.md", [1]),
        ("scaling.md", [0, 0, 0, None, 0, None]),
        ("known-findings.md", [None, 0, 0, None, None, None]),
        ("diff.md", [None, None, None, None, 0]),
        ("models.md", [0, 1]),
        ("proofs.md", [None, 0, 0, None, 1]),
    ],
)
def test_a_pages_commands_run_in_order(tmp_path, page, statuses):
    """None marks a command that needs a checkout, a cluster or a real engine, or that takes long."""
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    (tmp_path / "pyproject.toml").write_text(
        '[tool.kvspec]\nscenarios = 32\nseed = 3\nfeatures = ["mamba", "prefix-cache"]'
    )
    for words, status in zip(commands(ROOT / "docs" / page), statuses, strict=True):
        if status is not None:
            typed = [
                SMALL.get(before) or STAND_INS.get(word, word)
                for before, word in zip(["", *words], words, strict=False)
            ]
            result = kvspec(*typed, cwd=tmp_path)
            assert result.returncode == status, (words, result.stdout, result.stderr)
