"""The requests that are not running, in two lanes."""

from collections.abc import Iterator
from itertools import chain

from kvspec.reference.request import Request
from kvspec.reference.rules import Rules


class Queue:
    def __init__(self, rules: Rules, by_priority: bool) -> None:
        self.rules, self.by_priority = rules, by_priority
        self.aside: list[Request] = []
        """The requests that had to wait for something other than their turn, as far as the rules set them aside."""
        self.waiting: list[Request] = []

    def __iter__(self) -> Iterator[Request]:
        return chain(self.aside, self.waiting)

    def __len__(self) -> int:
        return len(self.aside) + len(self.waiting)

    def in_order(self) -> list[Request]:
        """Where the rule sees no difference, requests keep their places."""
        aside = set(self.aside)
        return sorted(self, key=lambda each: self.rules.order(each.rank, self.by_priority, each in aside))

    def append(self, request: Request) -> None:
        (self.aside if self.rules.sets_aside(request, False) else self.waiting).append(request)

    def prepend(self, request: Request) -> None:
        self.waiting.insert(0, request)

    def remove(self, request: Request) -> None:
        (self.aside if request in self.aside else self.waiting).remove(request)

    def regroup(self, skipped: list[Request]) -> None:
        """The requests that a step has skipped go to the head of their lanes, in the order that it met them."""
        for request in reversed(skipped):
            self.remove(request)
            (self.aside if self.rules.sets_aside(request, True) else self.waiting).insert(0, request)
