"""Which blocks a request takes and releases in vLLM's releases."""

from kvspec.profiles.caching import last_decoded_state
from kvspec.profiles.startup import reserved_blocks
from kvspec.reference.request import Chunk, Request
from kvspec.reference.sizing import state_columns
from kvspec.spec.arithmetic import Blocks, Column, Position, Tokens, blocks_for
from kvspec.spec.layout import GroupLayout, Layout


def lookahead_everywhere(layout: Layout, group: GroupLayout, is_fresh: bool) -> Tokens:
    """Every attention group gets the drafter's lookahead."""
    return layout.lookahead


def lookahead_after_admission(layout: Layout, group: GroupLayout, is_fresh: bool) -> Tokens:
    """Every attention group gets the drafter's lookahead, except where a request that has no KV yet is admitted."""
    return 0 if is_fresh else layout.lookahead


def a_state_for_every_draft(layout: Layout, group: GroupLayout, chunk: Chunk) -> tuple[Column, Column]:
    """A Mamba step gets the state at its end and one for each draft that there could be, prefills included."""
    return state_columns(group, chunk.end, 0, layout.drafts)


def draft_states_move_along(layout: Layout) -> Blocks:
    """The blocks for drafts' states move to the end of the table when a step passes them."""
    return layout.drafts


def capped_prompt(layout: Layout, group: GroupLayout, request: Request, columns: Column, alone: bool) -> Blocks:
    """To reserve a whole prompt is to ask for the columns that it lacks, up to what start-up set aside for one."""
    return blocks_to_go(layout, group, request, columns, ahead=0)


def blocks_to_go(layout: Layout, group: GroupLayout, request: Request, columns: Column, ahead: Tokens) -> Blocks:
    if group.kind == "mamba" and layout.prefix_cache:
        lacking = blocks_for(request.known, group.block_size) + layout.drafts - columns
        return min(lacking, 1 if request.tables else 1 + layout.drafts)
    if group.kind == "mamba":
        return max(0, blocks_for(request.known + ahead, group.block_size) + layout.drafts - columns)
    whole = blocks_for(group.span if group.kind == "cross" else request.known + ahead, group.block_size)
    cap = whole if group.kind in ("full", "cross") else reserved_blocks(layout, group, layout.steps_in_flight)
    return max(0, min(whole, cap) - columns)


def as_if_drafts_were_accepted(layout: Layout, group: GroupLayout, request: Request) -> Position:
    """Blocks are released by a position that counts the steps in flight. Only Mamba allows for rejected drafts."""
    position = request.known if request.has_ended else request.position
    return max(0, position - (layout.drafts if group.kind == "mamba" else 0))


def settled_with_a_state_to_resume(layout: Layout, group: GroupLayout, request: Request) -> Position:
    """Blocks are released by the settled position, but the Mamba state at the output's last block edge is kept."""
    column = last_decoded_state(group, request) if group.kind == "mamba" and layout.prefix_cache else None
    settled = max(0, request.settled - sum(chunk.count for chunk in request.discarded))
    return settled if column is None else (column + 1) * group.block_size
