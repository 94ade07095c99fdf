"""A worker pool on Dask Distributed. Dask runs a lost worker's tasks again, and all results are held here."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from time import monotonic
from typing import Any
from uuid import uuid4

from kvspec.search.pools import Pool, Task
from kvspec.spec.errors import KvspecError
from kvspec.triage.triage import Triage

CONNECT_SECONDS = 10
SECONDS_WITHOUT_WORKERS = 60

Opener = Callable[[], AbstractContextManager[Triage]]

_opened: dict[str, dict[int, tuple[Triage, ExitStack]]] = {}
"""In a Dask worker, each search's engines by thread."""


@contextmanager
def connected(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
        from distributed.comm import get_address_host_port
    except ImportError:
        raise KvspecError('--cluster needs Dask: in kvspec\'s folder, pip install ".[cluster]"') from None
    try:
        get_address_host_port(address)  # A client that fails on a malformed address hangs as it closes.
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise KvspecError(f"--cluster {address}: {error}") from None
    with client:
        yield client


@contextmanager
def cluster_pool(client: Any, opener: Opener, description: str) -> Iterator[Pool]:
    """Each thread of each worker calls `opener`, and must get the engine that `description` is of."""
    search, staffed = uuid4().hex, monotonic()
    executor = client.get_executor(pure=False)

    def size() -> int:
        nonlocal staffed
        if threads := sum(client.nthreads().values()):
            staffed = monotonic()
        elif monotonic() - staffed > SECONDS_WITHOUT_WORKERS:
            raise KvspecError(f"the cluster has had no worker for {SECONDS_WITHOUT_WORKERS} seconds")
        return max(1, threads)

    try:
        yield Pool(lambda task: executor.submit(partial(_run, search, opener, description, task)), size)
    except KvspecError:
        raise
    except Exception as error:
        raise KvspecError(f"on the cluster: {type(error).__name__}: {error}") from error
    finally:
        with suppress(Exception):
            executor.shutdown(wait=False)
            client.run(_close, search, on_error="ignore")


def _run(search: str, opener: Opener, description: str, task: Task) -> Any:
    engines, thread = _opened.setdefault(search, {}), threading.get_ident()
    if thread not in engines:
        stack = ExitStack()
        engines[thread] = stack.enter_context(opener()), stack
    if (found := engines[thread][0].about.description) != description:
        raise KvspecError(f"a worker of the cluster has {found}, and this machine {description}")
    return task(engines[thread][0], lambda: search not in _opened)


def _close(search: str) -> None:
    for _, stack in _opened.pop(search, {}).values():
        stack.close()
