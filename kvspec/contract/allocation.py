"""`window-bound` and `conservation`: what requests hold, and what is left."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain

from kvspec.contract.books import Books
from kvspec.spec.finding import Place, Violation
from kvspec.spec.layout import Layout
from kvspec.spec.trace import Audit, Scheduled


def window_bound(books: Books, step: Scheduled) -> Iterator[Violation]:
    """In each cache group a request holds at most that group's bound."""
    layout = books.layout
    for name in step.held:
        for index, (group, blocks) in enumerate(zip(layout.groups, books.accounts[name].held, strict=False)):
            bound = group.release_lag + group.bound(
                steps=layout.steps_in_flight,
                chunk=layout.token_budget,
                drafts=layout.drafts,
                lookahead=layout.lookahead,
                length=layout.max_model_len,
            )
            if len(blocks) > bound and group.kind != "unknown":
                yield Violation(
                    "window-bound",
                    "held",
                    f"request {name} holds {len(blocks)} blocks in a {group.kind} group, where "
                    f"{bound} is the most that it can need ({layout.quote('token_budget')})",
                    group.kind,
                    Place(name, index),
                )


def blocks_add_up(books: Books, step: Scheduled) -> Iterator[Violation]:
    """At each step, the blocks that are reserved, held and free make up the pool, with those that are only cached."""
    layout, held = books.layout, len(books.holders) + len({*step.retained}.difference(books.holders))
    rest = layout.pool_blocks - len(layout.reserved) - held - step.free
    if rest < 0 or (rest > 0 and layout.cached_is_free):
        yield Violation(
            "conservation",
            "count",
            f"{held} held, {step.free} free and {len(layout.reserved)} reserved blocks "
            f"do not make the pool of {layout.pool_blocks}",
        )


def nothing_is_left(layout: Layout, audit: Audit) -> Iterator[Violation]:
    """After the drain nothing is held, and each block is either reserved or free, once."""
    for name, held in audit.held.items():
        if blocks := sum(map(len, held)):
            message = f"request {name} has ended, but holds {blocks} blocks"
            yield Violation("conservation", "leak", message, place=Place(name, block=next(chain(*held))))
    if sorted(chain(layout.reserved, audit.free)) != list(range(layout.pool_blocks)):
        listed = Counter(chain(layout.reserved, audit.free))
        block = next(block for block in chain(range(layout.pool_blocks), listed) if listed[block] != 1)
        message = f"after the drain, block {block} is listed {listed[block]} times as free or reserved"
        yield Violation("conservation", "audit", message, place=Place(block=block))
