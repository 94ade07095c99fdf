"""Says which real KV connector reaches each known fault of a load, on the last release that was seen to have it.

A connector reaches a fault if its witness, or a variant, fails as the witness does, and holds with no connector.
Where none does, that proves nothing: docs/connectors.md gives the reasons, from each connector's source.

Usage: python benchmarks/connectors.py [CONNECTOR...]
"""

import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from kvspec.files.scenarios import load_scenario
from kvspec.profiles.catalogue import WITNESSES, faults
from kvspec.spec.config import Group
from kvspec.spec.scenario import Add, Load, Scenario, Step
from kvspec.subjects.backends import open_engine

ROOMY = "cpu_bytes_to_use = 16777216"
CONNECTORS = {
    "nixl": ("NixlConnector", ""),
    "offloading": ("OffloadingConnector", ROOMY),
    "offloading-sync": ("OffloadingConnector", f"{ROOMY}, sync_load_budget_bytes = 16777216"),
    "simple": ("SimpleCPUOffloadConnector", ROOMY),
}
"""Each with its `kv_connector_extra_config`."""
SETTINGS = "[tool.kvspec.engine_args.--kv-transfer-config]\nkv_connector_extra_config = {{ {} }}\n"


def loaded(name, length, fails_at=None, **more):
    return Add(name, ((name, length),), loads=(Load(length, fails_at=fails_at),), **more)


VARIANTS = {
    # A store loads whole blocks, so the prompts must have some.
    "whole-load-window": ({"groups": (Group("full"), Group("chunked-local", 16))}, (loaded("r1", 32),)),
    "failed-load-heads-queue": ({}, (loaded("r1", 17), loaded("r2", 121, fails_at=0, priority=-1))),
    "load-reserve": ({"block_size": 1, "max_model_len": 8, "drafts": 2}, (loaded("r1", 7),)),
    # The wait for an adapter's place does what a late answer does in the witness.
    "one-token-load": (
        {"max_adapters": 1},
        (
            *(loaded("r1", 1, adapter="x"), Step(), Add("r2", (("r2", 1),), 6, adapter="y")),
            *(Step(2), Add("r3", (("r3", 81),), priority=-2)),
        ),
    ),
}
"""The knobs that differ from the witness's, and the events."""


def loading(scenario):
    return [event for event in scenario.events if isinstance(event, Add) and event.loads]


def stored(scenario, prefix_cache):
    """A store has only what the engine has computed. So prefixes run once, and others push them out of the pool."""
    pool = min(scenario.config.pool_blocks, 48)
    config = replace(scenario.config, connector="both", pool_blocks=pool, prefix_cache=prefix_cache)
    earlier = []
    for event in loading(scenario):
        prefix = ((event.prompt[0][0], min(event.prompt_length, event.loads[0].tokens + 1)),)
        earlier.append(Add(f"{event.request}-before", prefix, 2, adapter=event.adapter))
    earlier += [Add(f"other{n}", ((f"other{n}", config.block_size + 1),)) for n in range(pool if prefix_cache else 0)]
    return Scenario(config, (*(event for each in earlier for event in (each, Step(40))), *scenario.events))


def variants(fault, witness):
    yield "its witness", witness
    variant = witness
    if fault.id in VARIANTS:
        knobs, events = VARIANTS[fault.id]
        variant = Scenario(replace(witness.config, **knobs), events)
        yield "a variant", variant
    for prefix_cache in (False, True):
        yield "a variant, from the store", stored(variant, prefix_cache)


def reached_by(target, fault, witness):
    for name, scenario in variants(fault, witness):
        finding = target.examine(scenario).finding
        if finding and finding.key.startswith(fault.keys):
            alone = replace(scenario, config=replace(scenario.config, connector="none", load_failure="never"))
            if target.examine(alone).verdict == "holds":
                return f"{name}: {finding.violation.message}"
    return "not reached"


def main(connectors, folder):
    by_release = defaultdict(dict)
    for fault in (each for each in faults() if each.engine == "vllm" and each.witness):
        if loading(witness := load_scenario(WITNESSES / fault.witness)):
            by_release[fault.last_seen][fault] = witness
    for name in connectors:
        connector, extra = CONNECTORS[name]
        (settings := folder / f"{name}.toml").write_text(SETTINGS.format(extra))
        for release, witnesses in by_release.items():
            with open_engine(f"vllm@{release},connector={connector},settings={settings}", frozenset()) as target:
                for fault, witness in witnesses.items():
                    print(f"{name:16}{release:8}{fault.id:26}{reached_by(target, fault, witness)}", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(sys.argv[1:] or CONNECTORS, Path(scratch))
