from histories import history_of, issue
from support import add

from kvspec import GroupLayout, Work
from kvspec.spec.trace import (
    Loading,
    Scheduled,
    Settled,
    Traffic,
)


def failing(history, good_end=16, synchronous=True):
    """Issues a step in which "a" loads two blocks, and fails from `good_end` on."""
    load, tables = Loading("a", 0, 32, good_end, synchronous, ((1, 2, 3),)), ((1, 2, 3),)
    work = [Work("a", 32, 4, admitted=True, new_blocks=tables)] if synchronous else []
    return issue(history, Scheduled(work, 0, {"a": tables}, traffic=Traffic([load], [load])), settles=False)


def test_all_that_is_computed_from_a_failed_load_is_garbage_until_the_engine_hears():
    history = history_of(*(add(name, 60) for name in "abc"))
    assert [chunk.is_garbage for chunk in failing(history)] == [True]
    work = [
        Work("a", 36, 4),
        Work("b", 16, 4, admitted=True, new_blocks=((1, 4),)),
        Work("c", 32, 4, admitted=True, new_blocks=((1, 2, 5),)),
    ]
    assert [chunk.is_garbage for chunk in issue(history, Scheduled(work, 0))] == [True, False, True]


def test_a_later_synchronous_load_overwrites_the_garbage():
    history = history_of(add("a", 60), add("b", 60))
    failing(history)
    load = Loading("b", 0, 16, 16, True, ((3, 4),))
    step = Scheduled([Work("b", 16, 4, admitted=True, new_blocks=load.tables)], 0, traffic=Traffic([load], [load]))
    assert [chunk.is_garbage for chunk in issue(history, step)] == [False]


def test_a_request_has_bad_kv_if_its_asynchronous_load_fails():
    history = history_of(add("a", 60), add("b", 60))
    failing(history, synchronous=False)
    history.enter(Settled([]))
    assert [each.has_bad_kv for each in history.pending.values()] == [True, False]


def test_a_request_has_bad_kv_if_a_failed_block_lies_behind_its_window():
    history = history_of(add("a", 60), add("b", 60), declared={"groups": (GroupLayout("window", 16, 4),)})
    failing(history)
    (chunk,) = issue(history, Scheduled([Work("b", 48, 4, admitted=True, new_blocks=((1, 2, 6, 7),))], 0))
    assert (chunk.is_garbage, chunk.request.has_bad_kv) == (False, True)
