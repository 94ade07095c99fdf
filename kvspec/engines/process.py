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
from typing import Any, Generic, Self, TypeVar

import kvspec
from kvspec.engines.worker.messages import LOG, Clone, Died, Restart, Setup
from kvspec.engines.worker.watchdog import BLOCKED_SECONDS
from kvspec.harness.resources import OutOfResources, shortage_behind, shortage_in
from kvspec.spec.errors import KvspecError
from kvspec.spec.trace import Crashed

START_SECONDS = 900
_SENT_BY_THE_SYSTEM = {
    -signal.SIGKILL: "which is how the system ends one when memory runs out",
    -signal.SIGTERM: "which came from outside",
    -signal.SIGXCPU: "at the limit on CPU time",
}

Greeting = TypeVar("Greeting")


@dataclass(frozen=True)
class Launch:
    python: str
    adapter_module: str
    paths: list[Path]
    environment: dict[str, str]
    entry_points: str
    """Entry points that the engine finds in the worker, and nowhere else."""


class WorkerProcess(Generic[Greeting]):
    """Runs a module in another process, with dependencies of its own, and waits for its answer to `setup`."""

    def __init__(self, launch: Launch, module: str, setup: Setup) -> None:
        try:
            self.folder = TemporaryDirectory(prefix="kvspec-")
            self.log = Path(self.folder.name, LOG)
            self.connection, theirs = Pipe()
            with theirs:
                self.process = self._spawn(launch, module, theirs.fileno())
        except OSError as error:
            raise shortage_behind(error) or KvspecError(f"cannot run {launch.python}: {error.strerror}") from None
        try:
            self._send(setup)
            if not self.connection.poll(START_SECONDS):
                raise KvspecError(f"{setup.engine.name} did not start within {START_SECONDS} seconds")
            self.ready: Greeting = self._receive()
        except BaseException:
            self.close()
            raise

    def crash(self, death: Died) -> Crashed:
        """Raises OutOfResources if the machine ended the process, and not the engine."""
        if death.status in _SENT_BY_THE_SYSTEM:
            raise OutOfResources(f"{death}, {_SENT_BY_THE_SYSTEM[death.status]}")
        if shortage := shortage_in("\n".join(self._log_lines()[-5:])):
            raise shortage
        if death.status == -signal.SIGALRM:
            return Crashed("spin", "", f"one call into the engine did not return within {BLOCKED_SECONDS} seconds")
        return Crashed("exit", "", str(death))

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

    def _spawn(self, launch: Launch, module: str, descriptor: int) -> subprocess.Popen[bytes]:
        paths = os.pathsep.join(map(str, [self._site(launch), *launch.paths]))
        with self.log.open("ab") as log:
            return subprocess.Popen(
                [launch.python, "-m", module, str(descriptor)],
                env=os.environ | launch.environment | {"PYTHONPATH": paths, "PYTHONHASHSEED": "0"},
                cwd=self.folder.name,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[descriptor],
                # Ctrl-C stays with kvspec, and one signal later ends whatever the engine has spawned.
                start_new_session=True,
            )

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
            # A worker that is ending has closed its connection a moment before it has a status.
            with suppress(subprocess.TimeoutExpired):
                self.crash(Died(self.process.wait(1)))
            raise KvspecError(f"the engine's process ended: {self._last_words()}") from None
        if isinstance(message, KvspecError):
            raise message
        return message

    def _last_words(self) -> str:
        return (self._log_lines() or ["it left no message"])[-1]

    def _log_lines(self) -> list[str]:
        return self.log.read_text(errors="replace").strip().splitlines()
