"""What a watermark and an encoder let in."""

from kvspec.harness.media import Item
from kvspec.proofs.layouts import FULL, cache_group, chunk_of, count_when_first, layout
from kvspec.reference.encoder import EncoderCache, fits_encoder
from kvspec.reference.limits import Limits, has_room, slot_columns
from kvspec.reference.startup import encoder_room
from kvspec.solver.edits import Edit
from kvspec.solver.symbolic import assume
from kvspec.solver.theorem import theorem
from kvspec.spec.arithmetic import leaves_watermark
from kvspec.spec.layout import EncoderLayout


@theorem(twin=Edit(has_room, "new + revived", "min(new, 1) + revived"), backs=("watermark:reserve",))
def watermark_check_is_exact_in_blocks(new: int, revived: int, free: int, watermark: int, running: int) -> bool:
    """While a request runs, an admission is granted exactly if the watermark is still free once its new blocks, in
    all groups together, and the cached blocks that it revives are taken."""
    assume(new >= 0, revived >= 0, free >= 0, watermark >= 0, running >= 1)
    given = layout((cache_group(FULL, 1, 1),), 2, 1, watermark=watermark)
    reserve = Limits(given).reserve(running)
    return has_room(new, revived, free - reserve) == leaves_watermark(new + revived, free, watermark)


@theorem(twin=Edit(Limits.reserve, "layout.watermark if", "layout.watermark + 1 if"))
def longest_prompt_under_a_watermark(block: int, length: int, prompt: int, pool: int, watermark: int) -> bool:
    """Where the watermark applies, a whole prompt enters an otherwise empty pool exactly if it is no longer than the
    blocks that are neither reserved nor under the watermark. An engine that spares no one starves any longer one."""
    assume(prompt >= 1, prompt < length, pool >= 1, watermark >= 0)
    group = cache_group(FULL, block, 1)
    given = layout((group,), length, length, watermark=watermark)
    fits = has_room(slot_columns(given, group, prompt, 0), 0, pool - 1 - Limits(given).reserve(running=1))
    return fits == (prompt <= (pool - 1 - watermark) * block)


@theorem(twin=Edit(Limits.reserve, "if running else", "if running >= 0 else"), backs=("progress:never-fits",))
def lone_request_passes_any_watermark(block: int, length: int, prompt: int, pool: int, watermark: int) -> bool:
    """In a pool that the reference accepts for full attention, any prompt is admitted once nothing else holds blocks,
    however high the watermark."""
    assume(prompt >= 1, prompt < length, watermark >= 0)
    group = cache_group(FULL, block, 1)
    given = layout((group,), length, length, watermark=watermark)
    assume(pool >= Limits(given).least_pool())
    return has_room(slot_columns(given, group, prompt, 0), 0, pool - 1 - Limits(given).reserve(running=0))


@theorem(twin=Edit(encoder_room, "max(", "min("), backs=("progress:zero-tokens",))
def item_fits_an_idle_encoder(budget: int, largest: int, size: int) -> bool:
    """Any item can be encoded in a step that encodes nothing else, once no other output is in use."""
    assume(budget >= 1, size >= 1, size <= largest)
    room = encoder_room(budget, largest)
    return fits_encoder(EncoderLayout(False, largest, room, room), size, spent=0, in_use=0)


@theorem(twin=Edit(Limits.stretch, "max(count, rest_of_item)", "count"), backs=("progress:zero-tokens",))
def whole_item_gets_its_step(
    length: int, budget: int, threshold: int, share: int, largest: int, start: int, end: int, known: int
) -> bool:
    """Under limits that the reference accepts, a request that is first in a step and stands at or inside an item that
    must stay whole gets a chunk that finishes the item, whatever the long-prefill threshold."""
    assume(threshold >= 0, share >= 0, start >= 0, start < end, end - start <= largest, end <= known, known < length)
    encoder = EncoderLayout(False, largest, budget, budget, whole_items=True)
    more = {"long_prefill_threshold": threshold, "draft_slots": share, "encoder": encoder}
    limits = Limits(layout((cache_group(FULL, 1, 1),), length, budget, **more))
    assume(limits.refusal() is None)
    count = count_when_first(limits, start=start, known=known, admitted=False)
    count = limits.stretch(count, rest_of_item=end - start, budget=limits.budget_left(tokens=0, requests=0))
    item = Item(content="item", key="item", start=start, length=end - start)
    return EncoderCache(limits.layout).keep_whole(chunk_of(start, count), item) is None
