"""The worker pool that runs the tasks of a search: this process, or one process for each job."""

import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from multiprocessing.connection import Connection
from threading import Thread
from typing import Any

from kvspec.engines.worker.forks import collect_rarely
from kvspec.spec.errors import KvspecError
from kvspec.triage.shrinker import Stopped
from kvspec.triage.triage import Triage

Task = Callable[[Triage, Stopped], Any]

_at_hand: list[tuple[Triage, Stopped]] = []
"""What the tasks of a job's process are called with."""


@dataclass
class Pool:
    submit: Callable[[Task], Future[Any]]
    size: Callable[[], int]
    """How many tasks can run at once."""
    stop: Callable[[], None] = lambda: None
    """Asks those that run to return early."""


def alone(triage: Triage, stopped: Stopped) -> Pool:
    def submit(task: Task) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(task(triage, stopped))
        return future

    return Pool(submit, lambda: 1)


@contextmanager
def local_pool(triage: Triage, jobs: int, stopped: Stopped) -> Iterator[Pool]:
    """Jobs and their workers are forks, so the engine is imported once and its memory is shared."""
    if jobs == 1:
        yield alone(triage, stopped)
        return
    forking = get_context("fork")
    clones, stop, places = [triage.clone() for _ in range(jobs)], forking.Event(), forking.SimpleQueue()
    lifeline, held_end = forking.Pipe(duplex=False)
    for place in range(jobs):
        places.put(place)

    def begin() -> None:
        # Signals are for the search to handle. A job ends with it, however that ends.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        held_end.close()
        Thread(target=_exit_when_closed, args=[lifeline], daemon=True).start()
        collect_rarely()
        _at_hand[:] = [(clones[places.get()], stop.is_set)]

    executor = ProcessPoolExecutor(jobs, forking, begin)
    try:
        yield Pool(lambda task: executor.submit(_run, task), lambda: jobs, stop.set)
        executor.shutdown()
    except BrokenProcessPool:
        raise KvspecError("a job's process was killed; if memory ran out, try fewer --jobs") from None
    finally:
        held_end.close()


def _run(task: Task) -> Any:
    return task(*_at_hand[0])


def _exit_when_closed(lifeline: Connection) -> None:
    lifeline.poll(None)
    os._exit(1)
