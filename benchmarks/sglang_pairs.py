"""How soon the default search finds each of three bugs that SGLang has fixed.

A bug counts as found once a failure of its kind replays clean on the fixed release. Only the search is timed.

Usage: python benchmarks/sglang_pairs.py SEED...
"""

import sys
from time import monotonic

from kvspec.generate.walker import Walker
from kvspec.spec.features import FEATURES
from kvspec.subjects.backends import open_engine

SECONDS = 60
PAIRS = {
    ("0.5.15", "0.5.16"): {
        "a prompt beyond the window's pool is never admitted": ("progress", "window"),
    },
    ("0.5.21", "0.5.22"): {
        "a displaced request is in no queue": ("completion", "priority"),
        "a mixed step runs out of slots": ("no-crash:raise:RuntimeError@alloc", "enable-mixed-chunk"),
    },
}
"""For each bug, how the key of a failure begins, and what it must involve."""

for (affected, fixed), bugs in PAIRS.items():
    everything = frozenset(FEATURES)
    with open_engine(f"sglang@{affected}", everything) as old, open_engine(f"sglang@{fixed}", everything) as new:
        for seed in map(int, sys.argv[1:]):
            walker, seconds, found = Walker(seed, everything.difference(old.lacking), old.sizes), 0.0, {}
            while seconds < SECONDS and len(found) < len(bugs):
                began = monotonic()
                result = old.examine(walker.scenario())
                seconds += monotonic() - began
                walker.note(result)
                for name, (key, need) in bugs.items() if (finding := result.finding) else ():
                    is_of_its_kind = name not in found and finding.key.startswith(key) and need in finding.needs
                    if is_of_its_kind and new.examine(finding.scenario).verdict == "holds":
                        found[name] = f"{seconds:.0f} s"
            for name in bugs:
                print(f"{affected}  seed {seed}  {found.get(name, 'missed'):>7}  {name}", flush=True)
