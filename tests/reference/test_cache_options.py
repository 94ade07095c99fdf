"""Groups with blocks of their own size, and Mamba checkpoints."""

from dataclasses import replace

import pytest
from support import REFERENCE, add, in_process, overriding, scenario, searched

from kvspec.profiles import PROFILES
from kvspec.reference.engine import SOUND
from kvspec.reference.kv_cache import KVCache
from kvspec.reference.prefix_cache import PrefixCache
from kvspec.spec.config import Group
from kvspec.spec.features import CACHE_OPTIONS
from kvspec.spec.scenario import Step
from kvspec.spec.sizes import OPTIONS
from kvspec.spec.trace import Checkpoint, Scheduled
from kvspec.subjects.verdict import examine

TWICE = (add("a", 60), Step(3), add("b", 60, segment="a"))
MIXED = scenario(*TWICE, groups=(Group("full", block_size=32), Group("window", 20)), prefix_cache=True)
SAVED = scenario(*TWICE, groups=(Group("full"), Group("mamba", checkpoints=4)), prefix_cache=True)


def chunks(case):
    steps = (record for record in REFERENCE.run(case).trace if isinstance(record, Scheduled))
    return [(work.request, work.start, work.count) for step in steps for work in step.work]


def test_a_hit_ends_on_an_edge_that_all_groups_have():
    assert chunks(MIXED) == [("a", 0, 60), ("b", 32, 28)]


def test_a_checkpoint_spares_the_prompt_its_split():
    assert chunks(SAVED) == [("a", 0, 60), ("b", 48, 12)]


@pytest.mark.parametrize("kind", ["window", "mamba"])
def test_the_reference_keeps_the_contract_with_the_options(kind):
    target = replace(in_process(SOUND), sizes={OPTIONS: CACHE_OPTIONS})
    features = {kind, "prefix-cache", "async", "spec-decode", "connector", "priority", "watermark"}
    assert searched(target, 200, features=features).verdict == "holds"


def held_block(self, chunk):
    self.pool.share(block := chunk.request.tables[0][0])
    return [Checkpoint(chunk.request.name, 1, 48, block)]


def too_early(self, chunk):
    for each in chunk.checkpoints:
        self.pool.publish(each.block, (each.group, self.key(chunk.request, each.position - 16)))


def off_the_grid(self, chunk):
    return [Checkpoint(chunk.request.name, 1, 48, self.pool.take())] if chunk.start == 0 else []


@pytest.mark.parametrize(
    ("twin", "alignment", "key"),
    [
        (overriding(KVCache, checkpoints=held_block), 4, "conservation:double-write"),
        (overriding(PrefixCache, publish_checkpoints=too_early), 4, "kv-content:wrong-state"),
        (overriding(KVCache, checkpoints=off_the_grid), 32, "kv-content:wrong-state"),
    ],
)
def test_a_wrong_checkpoint_is_caught(twin, alignment, key):
    groups = (Group("full"), Group("mamba", checkpoints=alignment))
    assert in_process(twin).examine(scenario(*TWICE, groups=groups, prefix_cache=True)).finding.key.startswith(key)


@pytest.mark.parametrize("case", [MIXED, SAVED, scenario(*TWICE, prefix_cache=True, match_unit=8)])
def test_no_profile_claims_to_follow_them(case):
    assert examine(REFERENCE, case).verdict == "holds"
    assert {in_process(profile).examine(case).verdict for profile in PROFILES.values()} == {"unsupported"}
