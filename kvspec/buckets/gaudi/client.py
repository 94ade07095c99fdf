"""vllm-gaudi's buckets, asked for across a pipe."""

from collections.abc import Sequence

from kvspec.buckets.spec.config import BucketConfig, Strategy
from kvspec.buckets.spec.engine import BucketOutcome, Lookup
from kvspec.engines.gaudi.launch import bucket_launch
from kvspec.engines.names import EngineName
from kvspec.engines.process import WorkerProcess
from kvspec.engines.worker.messages import Died, Setup


class BucketWorker(WorkerProcess[Strategy]):
    """`ready` is the strategy that the plugin takes when no variable names one."""

    def __init__(self, engine: EngineName) -> None:
        super().__init__(bucket_launch(engine), "kvspec.buckets.gaudi.worker", Setup("", engine, frozenset()))

    def ask(self, config: BucketConfig, lookups: Sequence[Lookup]) -> BucketOutcome:
        self._send((config, lookups))
        reply: BucketOutcome | Died = self._receive()
        return self.crash(reply) if isinstance(reply, Died) else reply
