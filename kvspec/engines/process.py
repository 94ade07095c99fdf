"""Starts a worker process and talks to it."""

import os
import signal
import subprocess
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from importlib import import_module
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, Self

import kvspec
from kvspec.engines.worker.messages import LOG, Clone, Ready, Restart, Setup
from kvspec.engines.worker.watchdog import BLOCKED_SECONDS
from kvspec.spec.errors import KvspecError
from kvspec.spec.trace import Crashed

START_SECONDS = 900


@dataclass(frozen=True)
class Launch:
    python: str
    adapter_module: str
    paths: list[Path]
    environment: dict[str, str]
    entry_points: str
    """Entry points that the engine finds in the worker, and nowhere else."""


class WorkerProcess:
    """Runs a module in another process, with dependencies of its own, and waits for its answer to `setup`."""

    def __init__(self, launch: Launch, module: str, setup: Setup) -> None:
        self.folder = TemporaryDirectory(prefix="kvspec-")
        self.log = Path(self.folder.name, LOG)
        self.connection, theirs = Pipe()
        paths = os.pathsep.join(map(str, [self._site(launch), *launch.paths]))
        with theirs, self.log.open("ab") as log:
            try:
                self.process = subprocess.Popen(
                    [launch.python, "-m", module, str(theirs.fileno())],
                    env=os.environ | launch.environment | {"PYTHONPATH": paths, "PYTHONHASHSEED": "0"},
                    cwd=self.folder.name,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[theirs.fileno()],
                    # Ctrl-C stays with kvspec, and one signal later ends whatever the engine has spawned.
                    start_new_session=True,
                )
            except OSError as error:
                raise KvspecError(f"cannot run {launch.python}: {error.strerror}") from error
        try:
            self._send(setup)
            if not self.connection.poll(START_SECONDS):
                raise KvspecError(f"{setup.engine.name} did not start within {START_SECONDS} seconds")
            self.ready: Ready = self._receive()
        except BaseException:
            self.close()
            raise

    def restart(self) -> None:
        self._send(Restart())
        self._receive()
        self.log.write_bytes(b"")

    def clone(self) -> Self:
        """Another worker of the same engine. It ends with this one, or when nothing refers to it."""
        other = copy(self)
        other.log = Path(mkdtemp(dir=self.folder.name), LOG)
        other.log.touch()
        other.connection, theirs = Pipe()
        with theirs:
            self._send(Clone())
            self._receive()
            self._send(other.log.parent)
            send_handle(self.connection, theirs.fileno(), self.process.pid)
        return other

    def offer_package(self, name: str) -> None:
        """Lets the worker import one of kvspec's own dependencies."""
        with suppress(FileExistsError):
            Path(self.folder.name, "site", name).symlink_to(import_module(name).__path__[0])

    def close(self) -> None:
        # A worker that is between scenarios leaves by itself, which lets it reap its fork.
        self.connection.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.folder.cleanup()

    def _site(self, launch: Launch) -> Path:
        """A folder that offers kvspec's code to the worker, without the packages installed beside it."""
        site = Path(self.folder.name, "site")
        metadata = site / "kvspec_worker-0.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: kvspec-worker\nVersion: 0\n")
        (metadata / "entry_points.txt").write_text(launch.entry_points)
        (site / "kvspec").symlink_to(Path(kvspec.__file__).parent)
        return site

    def _send(self, message: object) -> None:
        # If the worker is gone, the next read says why.
        with suppress(ConnectionError):
            self.connection.send(message)

    def _receive(self) -> Any:
        try:
            message = self.connection.recv()
        except (EOFError, ConnectionError):
            raise KvspecError(f"the engine's process ended: {self._last_words()}") from None
        if isinstance(message, KvspecError):
            raise message
        return message

    def _last_words(self) -> str:
        return (self.log.read_text(errors="replace").strip().splitlines() or ["it left no message"])[-1]


def crash_of_process(status: int) -> Crashed:
    if status == -signal.SIGALRM:
        return Crashed("spin", "", f"one call into the engine did not return within {BLOCKED_SECONDS} seconds")
    how = f"was killed by signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
    return Crashed("exit", "", f"the engine's process {how}")
