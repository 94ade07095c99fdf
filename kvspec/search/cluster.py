"""A crew on Dask Distributed. Dask runs a lost worker's tasks again, and all results are held here."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from time import monotonic
from typing import Any
from uuid import uuid4

from kvspec.search.crews import Crew, Task
from kvspec.spec.errors import KvspecError
from kvspec.spec.features import Features
from kvspec.subjects.backends import open_engine
from kvspec.subjects.verdict import Subject

CONNECT_SECONDS = 10
SECONDS_WITHOUT_WORKERS = 60

Opener = Callable[[], AbstractContextManager[Subject]]
Compare = Callable[[Any], Subject]

_opened: dict[str, dict[int, tuple[Subject, ExitStack]]] = {}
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
def cluster_crew(client: Any, opener: Opener) -> Iterator[Crew]:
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
        yield Crew(lambda task: executor.submit(partial(_run, search, opener, task)), size)
    except KvspecError:
        raise
    except Exception as error:
        raise KvspecError(f"on the cluster: {type(error).__name__}: {error}") from error
    finally:
        with suppress(Exception):
            executor.shutdown(wait=False)
            client.run(_close, search, on_error="ignore")


def _run(search: str, opener: Opener, task: Task) -> Any:
    engines, thread = _opened.setdefault(search, {}), threading.get_ident()
    if thread not in engines:
        stack = ExitStack()
        engines[thread] = stack.enter_context(opener()), stack
    return task(engines[thread][0], lambda: search not in _opened)


def _close(search: str) -> None:
    for _, stack in _opened.pop(search, {}).values():
        stack.close()


@contextmanager
def reopened(
    names: tuple[str, ...], description: str, features: Features, compare: Compare | None
) -> Iterator[Subject]:
    """The engine, or the pair, in a Dask worker."""
    with ExitStack() as stack:
        targets = tuple(stack.enter_context(open_engine(name, features)) for name in names)
        if (found := " and ".join(target.description for target in targets)) != description:
            raise KvspecError(f"a worker of the cluster has {found}, and this machine {description}")
        yield compare(targets) if compare else targets[0]
