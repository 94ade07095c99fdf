from functools import partial

import pytest
from support import searched_buckets

from kvspec.buckets.reference.engine import BucketReference
from kvspec.buckets.search.targets import BucketTarget, reference_buckets
from kvspec.buckets.spec.engine import ask
from kvspec.buckets.twins import BUCKET_TWINS


def test_the_sound_buckets_hold():
    summary = searched_buckets(reference_buckets("buckets"), 40)
    assert (summary.verdict, summary.stats.verdicts["holds"]) == ("holds", 40)


@pytest.mark.parametrize("key", BUCKET_TWINS)
def test_each_twin_is_caught_and_its_scenario_holds_on_the_sound_buckets(key):
    def caught(summary):
        return [finding for finding in summary.findings if finding.key == key]

    twin = BucketTarget(partial(ask, BucketReference(BUCKET_TWINS[key])), "a twin")
    finding = caught(searched_buckets(twin, 200, until=caught))[0]
    assert bool(finding.witness) == (finding.violation.property != "bucket-feasible")
    assert reference_buckets("buckets").examine(finding.scenario).verdict == "holds"
