"""One allocation step keeps the pool's books."""

from kvspec.proofs.layouts import MAMBA, cache_group, layout
from kvspec.reference.limits import first_kept_column, has_room, slot_columns
from kvspec.solver.edits import Edit
from kvspec.solver.symbolic import assume
from kvspec.solver.theorem import theorem


@theorem(twin=Edit(has_room, "new + revived", "new"), backs=("conservation:count",))
def admission_conserves_blocks(pool: int, held: int, free: int, new: int, revived: int) -> bool:
    """An admission is granted exactly if its new blocks and the cached ones that it revives leave the count of
    held blocks within the pool, and so the count of free ones at zero or more."""
    assume(held >= 0, free >= 0, 1 + held + free == pool, new >= 0, revived >= 0, revived <= free)
    return has_room(new, revived, free) == (1 + held + new + revived <= pool)


@theorem(twin=Edit(first_kept_column, "// group.block_size", "// group.block_size + 1"), backs=("conservation:count",))
def running_step_conserves_blocks(
    kind: int,
    block: int,
    span: int,
    length: int,
    lookahead: int,
    before: int,
    settled: int,
    end: int,
    columns: int,
    others: int,
    free: int,
) -> bool:
    """Let a request hold the columns from its first kept one to the end of its table, and let that table cover
    what is settled. After it releases, and extends its table if there is room, the same is true, no count is
    negative, and held and free blocks have the same sum."""
    assume(kind != MAMBA, lookahead >= 0, others >= 0, free >= 0)
    assume(before >= 0, settled >= before, end > settled, end <= length, columns * block >= settled)
    group = cache_group(kind, block, span)
    total = others + columns - first_kept_column(group, before) + free
    released = first_kept_column(group, settled) - first_kept_column(group, before)
    new = max(0, slot_columns(layout((group,), length, budget=1), group, end, lookahead) - columns)
    free += released
    if has_room(new, 0, free):
        free, columns, settled_next = free - new, columns + new, end
    else:
        settled_next = settled
    held = columns - first_kept_column(group, settled)
    return (
        released >= 0 and held >= 0 and free >= 0 and others + held + free == total and columns * block >= settled_next
    )
