"""Tells an adapter's own errors from its engine's."""

import sys
from traceback import walk_tb
from types import FrameType

from kvspec.harness.player import crash_of
from kvspec.spec.errors import KvspecError


def frames_of(error: BaseException) -> list[FrameType]:
    """Without the standard library and `__getattr__`, which only tell their caller that a name is missing."""
    return [
        frame
        for frame, _ in walk_tb(error.__traceback__)
        if frame.f_code.co_name != "__getattr__"
        and str(frame.f_globals.get("__name__")).partition(".")[0] not in sys.stdlib_module_names
    ]


class Seam:
    """A base class for an adapter."""

    description: str
    own_module = "kvspec"
    """What is raised in here, or in kvspec, means that the adapter is out of date. That is no finding."""

    def disown(self, error: BaseException) -> None:
        module = f"{frames_of(error)[-1].f_globals.get('__name__')}."
        if module.startswith(("kvspec.", f"{self.own_module}.")):
            raise KvspecError(
                f"cannot drive {self.description}: the adapter fails with {crash_of(error).detail}"
            ) from error

    def answer(self, question: object) -> object:
        raise KvspecError(f"{self.description} cannot be asked about a launch")
