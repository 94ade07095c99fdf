"""Notes, inside a worker, which lines of the engine run."""

import importlib
import os
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from kvspec.engines.worker.messages import Reached


class Tracer:
    def __init__(self, modules: Iterable[str]) -> None:
        # The library is linked into the worker's path only when it is wanted.
        importlib.invalidate_caches()
        import coverage

        self.files = {}
        for module in modules:
            with suppress(ImportError):
                if (spec := find_spec(module)) and spec.origin:
                    self.files[module] = spec.origin
        self.coverage: Any = coverage.Coverage(data_file=None, config_file=False, include=[*self.files.values()])
        self.coverage.set_option("run:disable_warnings", ["no-data-collected", "already-imported"])
        if self.files:
            self.coverage.start()

    def reached(self) -> Reached:
        data = self.coverage.get_data()
        lines = {module: set(data.lines(os.path.realpath(file)) or ()) for module, file in self.files.items()}
        return Reached(self.files, lines)
