"""The worker process for vllm-gaudi's buckets. One process holds one checkout."""

import sys
from collections.abc import Sequence
from multiprocessing.connection import Connection

from kvspec.buckets.gaudi.bucketing import Bucketing
from kvspec.buckets.spec.config import BucketConfig
from kvspec.buckets.spec.engine import BucketOutcome, Lookup, ask
from kvspec.engines.worker.forks import serve_in_forks
from kvspec.engines.worker.watchdog import SPIN_SECONDS, Spinning, watching
from kvspec.spec.errors import KvspecError
from kvspec.spec.trace import Crashed


def answer(engine: Bucketing, config: BucketConfig, lookups: Sequence[Lookup]) -> BucketOutcome:
    try:
        with watching([]):
            return ask(engine, config, lookups)
    except Spinning as where:
        return Crashed("spin", "", f"the buckets took over {SPIN_SECONDS} CPU seconds, in {where}")


def main(parent: Connection) -> None:
    parent.recv()
    try:
        engine = Bucketing()
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
        parent.send(KvspecError(f"cannot load vllm-gaudi's bucketing in {sys.executable}: {problem}"))
        return
    parent.send(engine.default_strategy)
    serve_in_forks(parent, lambda question, _: answer(engine, *question))


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
