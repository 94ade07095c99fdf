"""Steps run on the shadow memory, with blocks of four tokens."""

import pytest
from histories import history_of, issue, keys
from support import add

from kvspec import GroupLayout, Work
from kvspec.contract.memory import Memory
from kvspec.contract.shadow import Shadow
from kvspec.spec.trace import Loading, Scheduled, Traffic

FULL, MAMBA, WINDOW = GroupLayout("full", 4), GroupLayout("mamba", 4), GroupLayout("window", 4, 4)
ZEROED = GroupLayout("full", 4, needs_zeroing=True)


def memory_of(*groups, prompt=10):
    return Memory(history_of(add("a", prompt, 40), declared={"groups": groups}))


def run(memory, step):
    return list(memory.run(step, issue(memory.history, step)))


def admit(start, count, *tables, **more):
    return Scheduled([Work("a", start, count, admitted=True, new_blocks=tables)], 0, {"a": tables}, **more)


def load(end, good_end, *tables):
    loading = Loading("a", 0, end, good_end, False, tables)
    return Scheduled([], 0, {"a": tables}, traffic=Traffic([loading], [loading]))


def contents(memory):
    """For each slot of each block, the length of the prefix that it was computed from."""
    lengths = {value: length for length, value in enumerate(memory.history.requests["a"].text.hashes)}
    return {block: list(map(lengths.get, slots)) for block, (_, slots) in memory.shadow.blocks.items()}


def test_a_step_writes_its_tokens_and_leaves_garbage_for_rejected_drafts():
    memory = memory_of(FULL, prompt=5)
    assert not run(memory, admit(0, 5, (1, 2, 3)))
    assert not run(memory, Scheduled([Work("a", 5, 4, drafts=3, accepted=1)], 0))
    assert contents(memory) == {1: [1, 2, 3, 4], 2: [5, 6, 7, None], 3: [None]}


@pytest.mark.parametrize(
    ("group", "good_end", "left"),
    [
        (FULL, 9, {1: [1, 2, 3, 4], 2: [5, 6, 7, 8], 3: [9]}),
        (FULL, 4, {1: [1, 2, 3, 4]}),
        (MAMBA, 9, {3: [9]}),
        (MAMBA, 0, {}),
    ],
)
def test_a_load_brings_what_lies_before_its_failure_and_no_more(group, good_end, left):
    memory = memory_of(group)
    run(memory, load(9, good_end, (1, 2, 3)))
    assert contents(memory) == left


@pytest.mark.parametrize("position", range(9))
def test_each_position_of_the_context_is_read_and_the_first_wrong_one_is_named(position):
    memory = memory_of(FULL)
    run(memory, load(9, 9, (1, 2, 3)))
    block = 1 + position // 4
    memory.shadow.blocks[block][1][position % 4] = None
    (violation,) = run(memory, admit(9, 1, (1, 2, 3)))
    assert (violation.clause, violation.place.block, violation.place.position) == ("wrong-kv", block, position)


@pytest.mark.parametrize(
    ("held", "missing"), [((1, 2, 3), []), ((3, 1, 2), []), ((2, 3), [1]), ((1, 3), [2]), ((1, 2, 9), [3])]
)
def test_a_block_in_the_table_must_still_be_held(held, missing):
    step = admit(0, 10, (1, 2, 3))
    step.held = {"a": (held,)}
    violations = run(memory_of(FULL), step)
    assert [(each.clause, each.place.block) for each in violations] == [("not-held", block) for block in missing]


def test_the_blocks_that_a_window_still_holds_are_found_without_a_search():
    class Unsearchable(tuple):
        def __contains__(self, block):
            raise AssertionError("a search takes longer the longer the context is")

    memory = memory_of(WINDOW, prompt=20)
    run(memory, admit(0, 12, (1, 2, 3)))
    assert not run(memory, Scheduled([Work("a", 12, 8, new_blocks=((4, 5),))], 0, {"a": (Unsearchable((3, 4, 5)),)}))


@pytest.mark.parametrize(("zeroed", "broken"), [([1], []), ([2], ["zeroing:not-zeroed"])])
def test_attention_needs_its_new_block_zeroed_and_mamba_does_not(zeroed, broken):
    assert keys(run(memory_of(ZEROED, MAMBA), admit(0, 4, (1,), (2,), zeroed=zeroed))) == broken


@pytest.mark.parametrize("leave_a_state", [admit(0, 4, (1,), (2,)), load(4, 4, (1,), (2,))])
def test_a_block_that_has_held_a_state_needs_zeroing_again(leave_a_state):
    memory = memory_of(ZEROED, MAMBA)
    run(memory, Scheduled([], 0, zeroed=[1, 2]))
    assert not run(memory, leave_a_state)
    assert keys(run(memory, admit(0, 4, (2,), (1,)))) == ["zeroing:not-zeroed"]


@pytest.mark.parametrize(("good_end", "broken"), [(4, []), (0, ["zeroing:not-zeroed"])])
def test_only_a_load_that_arrives_spares_a_block_its_zeroing(good_end, broken):
    memory = memory_of(ZEROED)
    run(memory, load(4, good_end, (1,)))
    assert keys(run(memory, admit(0, 4, (1,)))) == broken


def test_a_write_replaces_its_own_slots_and_no_others():
    shadow, tag = Shadow(), (0, "", "")
    assert shadow.slots_written(7) == 0
    shadow.write(7, tag, 0, [1, 2, 3, 4])
    shadow.write(7, tag, 1, [8, 9])
    assert shadow.holds(7, tag, 0, [1, 8, 9, 4])


def test_a_write_leaves_the_slots_after_it_where_they_are():
    shadow, tag = Shadow(), (0, "", "")
    shadow.write(1, tag, 0, [5, 6, 7, 8])
    shadow.write(1, tag, 1, [9])
    assert shadow.holds(1, tag, 0, [5, 9, 7, 8])
