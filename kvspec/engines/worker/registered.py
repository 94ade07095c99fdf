"""An engine that another package registers, as the worker's adapter."""

from importlib.metadata import entry_points

from kvspec.engines.arguments import scenario_arguments
from kvspec.engines.names import ENTRY_POINT_GROUP, EngineName
from kvspec.engines.worker.messages import Spent
from kvspec.engines.worker.seam import Seam
from kvspec.spec.config import Config
from kvspec.spec.engine import Instance
from kvspec.spec.sizes import ARGUMENT
from kvspec.spec.trace import Trace


class Adapter(Seam):
    def __init__(self, engine: EngineName) -> None:
        entry = entry_points(group=ENTRY_POINT_GROUP)[engine.name]
        self.engine = entry.load()()
        self.version = entry.dist.version if entry.dist else ""
        self.description = getattr(self.engine, "description", f"{engine.name} {self.version}")
        self.sizes = getattr(self.engine, "sizes", {})
        self.is_single_use = getattr(self.engine, "is_single_use", False)
        self.covered_modules = getattr(self.engine, "covered_modules", ())
        varied = (key.removeprefix(ARGUMENT) for key in self.sizes if key.startswith(ARGUMENT))
        self.arguments = {*varied, *getattr(self.engine, "scenario_arguments", ())}
        self.has_started = False
        self.own_module = entry.module

    def start(self, config: Config, trace: Trace) -> Instance:
        scenario_arguments(config, self.arguments)
        if self.is_single_use and self.has_started:
            raise Spent
        self.has_started = True
        instance: Instance = self.engine.start(config, trace)
        return instance
