"""What a request holds stays within its group's bound, each bound is reached, and nothing live is released."""

from kvspec.proofs.layouts import CHUNKED, FULL, MAMBA, cache_group, chunk_of, hint_whole_chunks, layout
from kvspec.reference.limits import Limits, first_kept_column, slot_columns, state_columns
from kvspec.solver.edits import Edit
from kvspec.solver.symbolic import assume, compare_multiples
from kvspec.solver.theorem import theorem
from kvspec.spec.arithmetic import Blocks, blocks_for, chunk_bound, round_down, state_bound, window_bound
from kvspec.spec.layout import GroupLayout


def slots_held(group: GroupLayout, settled: int, end: int, lookahead: int, length: int) -> Blocks:
    columns = slot_columns(layout((group,), length, budget=1), group, end, lookahead)
    kept = first_kept_column(group, settled)
    hint_whole_chunks(group, settled, kept)
    return columns - kept


def slot_bound(group: GroupLayout, steps: int, chunk: int, lookahead: int, length: int) -> Blocks:
    assume(steps >= 1, chunk >= 1, lookahead >= 0)
    return group.bound(steps=steps, chunk=chunk, drafts=0, lookahead=lookahead, length=length)


@theorem(
    twin=Edit(window_bound, "window - 2", "window - 3"),
    backs=("window-bound:held",),
    converse="attention_bounds_are_tight",
)
def attention_stays_within_its_bound(
    kind: int, block: int, span: int, length: int, steps: int, chunk: int, lookahead: int, settled: int, end: int
) -> bool:
    """In a full, window or chunked-local group, a request holds at most the bound, with any number of steps in
    flight, their drafts, and the drafter's lookahead."""
    assume(kind != MAMBA, settled >= 0, end >= settled, end <= settled + steps * chunk)
    group = cache_group(kind, block, span)
    return slots_held(group, settled, end, lookahead, length) <= slot_bound(group, steps, chunk, lookahead, length)


@theorem(twin=Edit(window_bound, "window - 2", "window - 1"), backs=("window-bound:held",))
def attention_bounds_are_tight(
    kind: int, block: int, span: int, length: int, steps: int, chunk: int, lookahead: int
) -> bool:
    """A request holds the whole bound: a full group at the model length, a chunked-local group at the end of a
    chunk, and a window that starts on the last slot of a block, if the model length leaves room for that."""
    assume(kind != MAMBA)
    group = cache_group(kind, block, span)
    bound, in_flight = slot_bound(group, steps, chunk, lookahead, length), steps * chunk
    if kind == FULL:
        return slots_held(group, length - 1, length, lookahead, length) == bound
    settled = span - 1 if kind == CHUNKED else span + block - 2
    assume(kind == CHUNKED or settled + in_flight + lookahead <= length)
    return slots_held(group, settled, settled + in_flight, lookahead, length) == bound


@theorem(twin=Edit(chunk_bound, "offset + chunk", "chunk"))
def chunks_may_start_inside_a_block(chunk: int, block: int, offset: int, ahead: int, settled: int) -> bool:
    """If a chunk starts at most `offset` tokens into a block, the bound holds for any chunk size. It is reached on
    the last token of a chunk that starts that far in."""
    assume(chunk >= 1, block >= 1, ahead >= 1, settled >= 0)
    start = round_down(settled, chunk)
    assume(start % block <= offset)
    held = blocks_for(settled + ahead, block) - first_kept_column(GroupLayout("chunked-local", block, chunk), settled)
    worst = start % block == offset and settled == start + chunk - 1
    return (
        held == chunk_bound(chunk, offset, ahead, block) if worst else held <= chunk_bound(chunk, offset, ahead, block)
    )


def states_held(group: GroupLayout, prefills: int, decodes: int, drafts: int, prompt_end: int) -> Blocks:
    """The settled state, one for each prefill step in flight, and every column from there to the last draft's."""
    assume(prefills >= 0, decodes >= 0, prefills + decodes >= 1, drafts >= 0, prompt_end >= 1)
    if decodes == 0:
        return 1 + prefills
    _, stop = state_columns(group, prompt_end + decodes * (1 + drafts), 0, drafts)
    held, stride, block = prefills + stop - first_kept_column(group, prompt_end), 1 + drafts, group.block_size
    compare_multiples(stride, block, by=prefills)
    compare_multiples(stride, block, by=decodes)
    compare_multiples(held - stride - prefills, decodes, by=block)
    compare_multiples(held - stride, blocks_for((prefills + decodes) * stride, block), by=block)
    return held


@theorem(twin=Edit(state_columns, "+ drafts + 1", "+ drafts + 2"))
def prefill_takes_one_state(block: int, end: int) -> bool:
    """A Mamba step without drafts takes one column, however many blocks it spans."""
    assume(end >= 1)
    first, stop = state_columns(cache_group(MAMBA, block, 1), end, 0, 0)
    return stop - first == 1 and first == blocks_for(end, block) - 1


@theorem(
    twin=Edit(state_bound, "1 + crossings", "crossings"), backs=("window-bound:held",), converse="mamba_bound_is_tight"
)
def mamba_stays_within_its_bound(block: int, prefills: int, decodes: int, drafts: int, prompt_end: int) -> bool:
    """With any prefill steps in flight and then any steps with drafts, a request holds at most the Mamba bound."""
    held = states_held(cache_group(MAMBA, block, 1), prefills, decodes, drafts, prompt_end)
    return held <= state_bound(prefills + decodes, drafts, block)


@theorem(twin=Edit(state_bound, "1 + crossings", "2 + crossings"), backs=("window-bound:held",))
def mamba_bound_is_tight(block: int, steps: int, drafts: int) -> bool:
    """From a block edge, either all steps with drafts or all but one prefills hold the whole Mamba bound."""
    assume(steps >= 1)
    group = cache_group(MAMBA, block, 1)
    prefills = steps - 1 if 1 + drafts <= block else 0
    return states_held(group, prefills, steps - prefills, drafts, block) == state_bound(steps, drafts, block)


@theorem(twin=Edit(GroupLayout.bound, "whole + drafts", "whole"), backs=("window-bound:held",))
def mamba_bound_ends_with_the_table(block: int, steps: int, drafts: int, length: int) -> bool:
    """The bound of a Mamba group is cut only to the columns that a step ending at the model length can write."""
    assume(steps >= 1, drafts >= 0, length >= 1)
    group = cache_group(MAMBA, block, 1)
    _, columns = state_columns(group, length, 0, drafts)
    bound = group.bound(steps=steps, chunk=1, drafts=drafts, lookahead=0, length=length)
    return bound == min(columns, state_bound(steps, drafts, block))


@theorem(twin=Edit(slot_columns, "end + ahead", "end"), backs=("kv-lifetime:not-held", "kv-lifetime:lookahead"))
def tables_cover_the_step_and_its_drafter(block: int, length: int, end: int, ahead: int, drafter: int) -> bool:
    """A table has just enough blocks for the step, and in the drafter's group for its lookahead too."""
    assume(end >= 1, end <= length, ahead >= 0)
    group = cache_group(FULL, block, 1, has_drafter=bool(drafter))
    given = layout((group,), length, budget=1, lookahead=ahead)
    columns = Limits(given).table_length(group, chunk_of(start=0, count=end))
    slots = min(end + ahead, length) if drafter else end
    return (columns - 1) * block < slots <= columns * block


@theorem(
    twin=Edit(first_kept_column, "first_read(settled)", "first_read(settled + 1)"), backs=("kv-lifetime:not-held",)
)
def released_blocks_are_never_read(kind: int, block: int, span: int, settled: int, position: int, read: int) -> bool:
    """A released block lies before every read of every token that is not yet settled, in each kind of group."""
    group = cache_group(kind, block, span)
    assume(settled >= 0, position >= settled, read >= group.first_read(position))
    return read // block >= first_kept_column(group, settled)
