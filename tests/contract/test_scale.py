"""The contract's work follows what a step touches. These count that work, and time nothing."""

from unittest.mock import patch

import pytest
from support import REFERENCE, add, scenario

from kvspec.contract.shadow import Shadow
from kvspec.spec.scenario import MAX_TOKENS
from kvspec.subjects.verdict import examine


def blocks_checked(prompt, output):
    load = scenario(add("a", prompt, output), pool_blocks=100_000, max_model_len=2**17, token_budget=8192)
    with patch.object(Shadow, "holds", autospec=True, side_effect=Shadow.holds) as holds:
        assert examine(REFERENCE, load).verdict == "holds"
    return holds.call_count


def test_a_decode_checks_no_more_blocks_for_a_longer_context():
    short, long = (blocks_checked(prompt, 70) - blocks_checked(prompt, 6) for prompt in (160, 16_000))
    assert short == long <= 2 * 64


@pytest.mark.parametrize(
    "change",
    [
        lambda shadow: shadow.wipe(7),
        lambda shadow: shadow.copy(9, 7),
        lambda shadow: shadow.write(7, (0, "", ""), 0, [1]),
        lambda shadow: shadow.clear(),
    ],
)
def test_a_change_to_a_block_that_was_checked_has_it_checked_again(change):
    shadow = Shadow()
    shadow.write(9, (0, "", ""), 0, [2])
    shadow.trust(("a", 0), [7, 8], range(2))
    shadow.wipe(6)
    assert shadow.trusted == {("a", 0): 2}
    change(shadow)
    assert shadow.trusted == {}


def test_a_production_load_is_accepted_and_one_past_the_limit_is_refused_unrun():
    def load(requests):
        return scenario(*(add(f"r{number}", 2**17, 200) for number in range(requests)), max_model_len=2**18)

    assert load(256).tokens < MAX_TOKENS
    with pytest.raises(ValueError, match="tokens"):
        load(512)
