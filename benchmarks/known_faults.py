"""How soon does the search find known faults? Usage: known_faults.py ENGINE SECONDS SEED...

The table below only scores the findings. The search is never shown it.
"""

import sys

from kvspec.search.backends import open_engine
from kvspec.search.campaign import Plan, search
from kvspec.search.summary import Summary
from kvspec.spec.features import FEATURES
from kvspec.spec.finding import Finding

FAULTS = {
    "vllm@0.16.0": {
        "mamba-rounding": lambda key, needs: key == "progress:zero-tokens" and needs == {"mamba", "prefix-cache"},
        "null-block": lambda key, needs: (
            key.startswith(("progress:never-fits", "completion")) and needs <= {"preemption", "threshold"}
        ),
    },
    "vllm@0.35.0": {
        "mamba-draft-share": lambda key, needs: key == "progress:zero-tokens" and {"mamba", "draft-slots"} <= needs,
        "padding-threshold": lambda key, needs: key.startswith("no-crash") and {"spec-decode", "threshold"} <= needs,
    },
}


def measure(engine: str, seconds: float, seed: int) -> str:
    summary = Summary(engine, seed)
    found: dict[str, tuple[float, Finding]] = {}

    def all_found() -> bool:
        for name, matches in FAULTS[engine].items():
            for finding in summary.findings:
                if name not in found and matches(finding.key, finding.needs):
                    found[name] = (summary.seconds, finding)
        return len(found) == len(FAULTS[engine])

    with open_engine(engine, frozenset(FEATURES)) as target:
        search(target, Plan(seed, seconds), summary, stopped=all_found)
    return "; ".join(
        f"{name} {found[name][0]:.0f} s, {len(found[name][1].scenario.requests)} request(s)"
        if name in found
        else f"{name} missed"
        for name in FAULTS[engine]
    )


if __name__ == "__main__":
    for seed in sys.argv[3:]:
        print(f"seed {seed}: {measure(sys.argv[1], float(sys.argv[2]), int(seed))}", flush=True)
