"""The world outside a vLLM engine, with the points at which a real connector takes part in it."""

from typing import Any

from kvspec.harness.outside import Outside


class Surroundings(Outside):
    """The scripted connector calls in by itself, so it needs none of these."""

    def take_orders(self, step: Any) -> None:
        """Call it before `step`."""

    def report(self, output: Any) -> None:
        """Adds to the output of the latest step."""

    def before_reset(self) -> None:
        """Raises Unsupported if a reset of the prefix cache cannot be followed."""
