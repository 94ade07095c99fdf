"""Times `kvspec lint` from start to verdict, on launches with known faults and on ordinary ones.

Usage: python benchmarks/lint.py
"""

import json
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

sys.path.append(str(Path(__file__).parents[1] / "tests" / "lint"))
from conftest import MODELS

ALIGNED = "hybrid -tp 2 --enable-prefix-caching --mamba-cache-mode align --max-num-batched-tokens"
DRAFT_MODEL = """--speculative-config '{"method": "draft_model", "model": "drafter", "num_speculative_tokens": 2}'"""
NGRAM = """--speculative-config '{"method": "ngram", "num_speculative_tokens": 4}'"""
CASES = [
    ("0.16.0", f"{ALIGNED} 512", "violated"),
    ("0.16.0", f"{ALIGNED} 544", "holds"),
    ("0.17.0", f"{ALIGNED} 512", "refused"),
    ("0.27.1", f"{ALIGNED} 512", "holds"),
    ("0.18.0", f"{ALIGNED} 560 --max-num-seqs 8 {DRAFT_MODEL}", "violated"),
    ("0.29.0", f"dense --long-prefill-token-threshold 3 {NGRAM}", "violated"),
    ("0.28.0", f"dense --kv-cache-memory-bytes {2**27}", "violated"),
    ("0.29.0", f"dense --kv-cache-memory-bytes {2**27}", "refused"),
    ("0.20.0", "dense --num-gpu-blocks-override 50", "violated"),
    ("0.20.1", "dense --num-gpu-blocks-override 50", "refused"),
    ("0.9.1", "dense", "holds"),
    ("0.35.0", "hybrid -tp 2", "holds"),
    ("0.35.0", "vision", "holds"),
]

with TemporaryDirectory() as folder:
    for name, config in MODELS.items():
        Path(folder, name).mkdir()
        Path(folder, name, "config.json").write_text(json.dumps(config))
    for release, flags, expected in CASES:
        lint = [sys.executable, "-m", "kvspec", "lint", "--engine", f"vllm@{release}", "--json", "report.json"]
        # The first run installs and compiles the release.
        for _ in range(2):
            began = monotonic()
            subprocess.run([*lint, "--", "vllm", "serve", *shlex.split(flags)], cwd=folder, capture_output=True)
        report = Path(folder, "report.json")
        verdict = json.loads(report.read_text())["verdict"]
        report.unlink()
        print(
            f"{monotonic() - began:5.1f} s  {'ok' if verdict == expected else 'WRONG'}  {verdict}  {release}  {flags}"
        )
