"""Answers kvspec's messages in forked copies of a worker.

A copy that exits or is killed costs one more fork, not one more import.
"""

import gc
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any, TypeVar

from kvspec.engines.worker.messages import LOG, Clone, Died, Restart
from kvspec.harness.player import crash_of
from kvspec.spec.errors import KvspecError

_PARENT_GONE, _CLONE_WANTED = 111, 112

Result = TypeVar("Result")
Answer = Callable[[Any, Connection], object]
"""Takes a message, and the connection that it came by."""


def serve_in_forks(parent: Connection, answer: Answer) -> None:
    # A collection would otherwise walk the whole engine in every fork, and so copy its memory.
    gc.freeze()
    while True:
        if (child := os.fork()) == 0:
            try:
                os._exit(_serve(parent, answer))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status == _PARENT_GONE:
            return
        parent.send(Died(status))
        if status == _CLONE_WANTED:
            parent = _clone(parent)


def _clone(parent: Connection) -> Connection:
    """Returns twice: here with the same connection, and in a second worker with that worker's own."""
    folder, other = parent.recv(), Connection(recv_handle(parent))
    if os.fork():
        other.close()
        return parent
    parent.close()
    os.chdir(folder)
    with open(LOG, "ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    return other


def warming_up(job: Callable[[], Result]) -> Result:
    """Runs it in a fork, and then imports what it imported, so that later forks need not."""
    ours, theirs = Pipe()
    if (child := os.fork()) == 0:
        try:
            theirs.send((job(), [*sys.modules]))
        except BaseException as error:
            theirs.send((KvspecError(f"the engine fails on a plain scenario: {crash_of(error).detail}"), []))
        os._exit(0)
    theirs.close()
    answer: tuple[Result | KvspecError, list[str]] = ours.recv()
    result, modules = answer
    os.waitpid(child, 0)
    if isinstance(result, KvspecError):
        raise result
    for name in (name for name in modules if name not in sys.modules):
        with suppress(Exception):
            import_module(name)
    gc.freeze()
    return result


def collect_rarely() -> None:
    """A trace is many small objects without cycles, and Python's default would walk them again and again."""
    gc.set_threshold(50_000)


def _serve(parent: Connection, answer: Answer) -> int:
    collect_rarely()
    try:
        while not isinstance(message := parent.recv(), Restart | Clone):
            try:
                parent.send(answer(message, parent))
            except KvspecError as error:
                parent.send(error)
    except (EOFError, ConnectionError):
        return _PARENT_GONE
    return _CLONE_WANTED if isinstance(message, Clone) else 0
