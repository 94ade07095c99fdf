"""A look at SGLang's pools. They are numbered one after the other, as if they were one."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sglang.srt.mem_cache.base_prefix_cache import EvictParams

from kvspec.spec.arithmetic import BlockId, Blocks, Tokens
from kvspec.spec.errors import Unsupported

_EVERYTHING = 2**30


@dataclass(frozen=True)
class Pool:
    allocator: Any
    page: Tokens
    first: BlockId
    """Its page 0, which stands for no page."""

    @property
    def size(self) -> Blocks:
        return int(self.allocator.size // self.page + 1)

    def blocks(self, slots: Iterable[int]) -> tuple[BlockId, ...]:
        return tuple(dict.fromkeys(self.first + slot // self.page for slot in slots))

    def free(self) -> list[BlockId]:
        """Without those that the radix cache keeps."""
        lists: list[Any] = [
            getattr(self.allocator, name, None) for name in ("free_pages", "release_pages", "free_slots")
        ]
        lists += getattr(self.allocator, "staged_pages", ())
        free = [self.first + page for pages in lists if hasattr(pages, "tolist") for page in pages.tolist()]
        # Which lists there are differs by allocator and release. One that is missed would look like a leak.
        if len(free) * self.page != self.allocator.available_size():
            raise LookupError(
                f"the free lists known in {type(self.allocator).__name__} do not add up to available_size"
            )
        return free


def pools_of(scheduler: Any, last_kind: str) -> list[Pool]:
    """In the order of the cache groups."""
    allocator, page = scheduler.token_to_kv_pool_allocator, scheduler.page_size
    if last_kind == "window" and not scheduler.is_hybrid_swa:
        raise Unsupported("with these flags, SGLang keeps no pool for the window")
    full = Pool(allocator.full_attn_allocator if last_kind == "window" else allocator, page, 0)
    if last_kind == "window":
        return [full, Pool(allocator.swa_attn_allocator, page, full.size)]
    return [full, Pool(scheduler.req_to_token_pool.mamba_allocator, 1, full.size)] if last_kind == "mamba" else [full]


def evict_everything(scheduler: Any, last_kind: str) -> None:
    """What is not free after this is locked or lost."""
    amounts: dict[str, object] = {"num_tokens": _EVERYTHING}
    if last_kind == "window" and hasattr(EvictParams, "swa_num_tokens"):
        amounts["swa_num_tokens"] = _EVERYTHING
    elif last_kind == "window":
        amounts["window_num_tokens"] = {"swa": _EVERYTHING}
    elif last_kind == "mamba":
        amounts["mamba_num"] = _EVERYTHING
    scheduler.tree_cache.evict(EvictParams(**amounts))
