"""Answers kvspec's messages in forked copies of a worker.

A copy that exits or is killed costs one more fork, not one more import.
"""

import os
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from kvspec.engines.messages import Died, Restart
from kvspec.spec.errors import KvspecError

_PARENT_GONE = 111


def serve_in_forks(parent: Connection, answer: Callable[[Any], object]) -> None:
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


def _serve(parent: Connection, answer: Callable[[Any], object]) -> int:
    try:
        while not isinstance(message := parent.recv(), Restart):
            try:
                parent.send(answer(message))
            except KvspecError as error:
                parent.send(error)
    except (EOFError, ConnectionError):
        return _PARENT_GONE
    return 0
