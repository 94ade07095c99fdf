"""mypy tells tokens from blocks, and lets either mix with plain numbers."""

import pytest
from support import ROOT

from kvspec.spec.arithmetic import Blocks, Tokens

RIGHT = [
    "blocks_for(layout.max_model_len - 1, layout.block_size) <= layout.pool_blocks + 1",
    "tokens_in(layout.pool_blocks, 16) + layout.token_budget",
    "range(layout.pool_blocks)",
]
SWAPPED = [
    "blocks_for(layout.pool_blocks, layout.block_size)",
    "tokens_in(layout.token_budget + 1, layout.block_size)",
    "leaves_watermark(layout.token_budget, layout.pool_blocks, layout.watermark)",
    "layout.pool_blocks - layout.lookahead",
    "blocks_for(1, 1) < layout.max_model_len",
    "Config(pool_blocks=layout.max_model_len)",
]


def test_mypy_rejects_each_swap_and_nothing_else(tmp_path, monkeypatch):
    mypy = pytest.importorskip("mypy.api")
    head = [f"from kvspec.spec.{name} import *" for name in ("arithmetic", "config", "layout")] + ["layout: Layout"]
    lines = [*head, *RIGHT, *SWAPPED]
    # The package's own __init__ would bring in far more than these few modules.
    (tmp_path / "kvspec").mkdir()
    (tmp_path / "kvspec/__init__.py").touch()
    (tmp_path / "kvspec/spec").symlink_to(ROOT / "kvspec/spec")
    monkeypatch.chdir(tmp_path)
    report, _, _ = mypy.run(["-c", "\n".join(lines)])
    assert [lines[int(each.split(":")[1]) - 1] for each in report.splitlines() if ": error:" in each] == SWAPPED


def test_at_run_time_both_are_plain_integers():
    assert Tokens is Blocks is int
