import pytest
from support import add

from kvspec import Config, plain_layout
from kvspec.harness.outside import Outside, targets
from kvspec.spec.scenario import Load
from kvspec.spec.trace import Loading

LAYOUT = plain_layout(Config(), connector="consumer")


@pytest.mark.parametrize(("tables", "blocks"), [((), []), (((7,),), [7]), (((7, 8, 9),), [7, 8])])
def test_a_load_writes_the_blocks_that_it_was_given_for_its_positions(tables, blocks):
    assert [block for _, _, block in targets(LAYOUT, Loading("a", 0, 32, 32, False, tables), 0)] == blocks


def test_each_admission_takes_the_next_load_of_the_script():
    outside, ends = Outside(LAYOUT), []
    outside.expect(add("a", 64, loads=(Load(16), Load(32))))
    for _ in range(3):
        ends.append(outside.offer("a", 0, 64).end)
        outside.accept("a", (), 0)
    assert ends == [16, 32, 0]
