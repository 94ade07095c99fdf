"""Tells an adapter's own errors from its engine's."""

from traceback import walk_tb

from kvspec.harness.player import crash_of
from kvspec.spec.errors import KvspecError


class Seam:
    """A base class for an adapter."""

    description: str
    own_module = "kvspec"
    """What is raised in here, or in kvspec, means that the adapter is out of date. That is no finding."""

    def disown(self, error: BaseException) -> None:
        *_, (frame, _) = walk_tb(error.__traceback__)
        module = f"{frame.f_globals.get('__name__')}."
        if module.startswith(("kvspec.", f"{self.own_module}.")):
            raise KvspecError(
                f"cannot drive {self.description}: the adapter fails with {crash_of(error).detail}"
            ) from error

    def answer(self, question: object) -> object:
        raise KvspecError(f"{self.description} cannot be asked about a launch")
