"""Users' adapter files define hooks by name, so the names that the manual lists must stay."""

import re

from support import ROOT


def test_the_manual_lists_exactly_the_hooks_of_each_module():
    folder = ROOT / "kvspec/engines/vllm"
    sources = {file.name: file.read_text() for file in folder.glob("*.py")}
    defined = {
        name: re.findall(r"^def ([a-z]\w*)", text, re.M)
        for name, text in sources.items()
        if text.startswith('"""Hooks:')
    }
    rows = re.findall(r"^\| `(\w+\.py)` \| (.*) \|$", (ROOT / "docs/engines.md").read_text(), re.M)
    assert {name: re.findall(r"\w+", hooks) for name, hooks in rows} == defined
