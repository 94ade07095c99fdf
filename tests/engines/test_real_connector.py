from pathlib import Path

import pytest
from support import add, scenario

from kvspec.search.backends import open_engine
from kvspec.spec.scenario import Step


@pytest.mark.vllm
def test_kv_is_followed_through_the_store_of_a_real_connector():
    def asked_again(first):
        return scenario(add(first, 40, segment="text"), Step(8), add("again", 40, segment="text"), connector="both")

    name = f"vllm@0.35.0,path={Path(__file__).parent},connector=planted_connector.OffloadingConnector"
    with open_engine(name, frozenset()) as target:
        right, wrong = (target.examine(asked_again(first)) for first in ("first", "stored-backwards"))
    assert (right.verdict, right.situations["asynchronous-load"]) == ("holds", 1)
    assert wrong.finding.key == "kv-content:wrong-kv:full"
