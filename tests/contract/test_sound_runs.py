"""No false alarms, one drawn scenario at a time."""

from functools import cache

import pytest
from support import REFERENCE

from kvspec.generate.walker import Walker
from kvspec.spec.features import FEATURES
from kvspec.subjects.verdict import examine


@cache
def drawn(seed):
    return Walker(seed, frozenset(FEATURES)).scenario()


@pytest.mark.parametrize("seed", range(60))
def test_the_reference_keeps_the_contract(seed):
    assert examine(REFERENCE, drawn(seed)).verdict in ("holds", "refused")
