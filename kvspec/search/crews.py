"""Who runs the tasks of a search: this process, or one process for each job."""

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
from kvspec.subjects.verdict import Subject

Stopped = Callable[[], bool]
Task = Callable[[Subject, Stopped], Any]

_at_hand: list[tuple[Subject, Stopped]] = []
"""What the tasks of a job's process are called with."""


@dataclass
class Crew:
    submit: Callable[[Task], Future[Any]]
    size: Callable[[], int]
    """How many tasks can run at once."""
    stop: Callable[[], None] = lambda: None
    """Asks those that run to return early."""


def alone(subject: Subject, stopped: Stopped) -> Crew:
    def submit(task: Task) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(task(subject, stopped))
        return future

    return Crew(submit, lambda: 1)


@contextmanager
def local_crew(subject: Subject, jobs: int, stopped: Stopped) -> Iterator[Crew]:
    """Jobs and their workers are forks, so the engine is imported once and its memory is shared."""
    if jobs == 1:
        yield alone(subject, stopped)
        return
    forking = get_context("fork")
    clones, stop, places = [subject.clone() for _ in range(jobs)], forking.Event(), forking.SimpleQueue()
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

    pool = ProcessPoolExecutor(jobs, forking, begin)
    try:
        yield Crew(lambda task: pool.submit(_run, task), lambda: jobs, stop.set)
        pool.shutdown()
    except BrokenProcessPool:
        raise KvspecError("a job's process was killed; if memory ran out, try fewer --jobs") from None
    finally:
        held_end.close()


def _run(task: Task) -> Any:
    return task(*_at_hand[0])


def _exit_when_closed(lifeline: Connection) -> None:
    lifeline.poll(None)
    os._exit(1)
