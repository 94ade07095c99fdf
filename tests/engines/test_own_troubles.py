"""A machine that runs out of something is exit 2 with one line, and never the engine's crash or refusal."""

import errno
import os

import pytest
from support import REFERENCE, add, assert_bad_input, kvspec, scenario

from kvspec.harness.player import run_scenario
from kvspec.harness.resources import OutOfResources
from kvspec.reference.engine import Reference
from kvspec.spec.errors import Refused

ENGINE = """
import os, resource, signal, sys
from kvspec.reference.engine import Reference

def fill_memory():
    resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))
    bytearray(2**33)

def fill_disk():
    with open("/dev/full", "w") as file:
        file.write("a log line")

def open_files():
    resource.setrlimit(resource.RLIMIT_NOFILE, (50, 50))
    return [open(os.devnull) for _ in range(50)]

def be_killed():
    os.kill(os.getpid(), signal.SIGKILL)

def abort_for_memory():
    print("memory allocation of 64 bytes failed", file=sys.stderr, flush=True)
    os.abort()

def abort():
    os.abort()

class Engine(Reference):
    def start(self, config, trace):
        instance, trouble = super().start(config, trace), globals()[os.environ["TROUBLE"]]
        if os.environ["WHEN"] == "start":
            trouble()
        # The worker's first start has no requests.
        instance.add = lambda *_: trouble()
        return instance
"""


@pytest.fixture
def check(tmp_path):
    (tmp_path / "troubled.py").write_text(ENGINE)
    metadata = tmp_path / "troubled-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: troubled\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text("[kvspec.engines]\ntroubled = troubled:Engine\n")
    paths = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    arguments = ["check", "troubled", "--scenarios", "1", "--seed", "1", "--features", "abort"]
    return lambda trouble, when: kvspec(*arguments, cwd=tmp_path, PYTHONPATH=paths, TROUBLE=trouble, WHEN=when)


@pytest.mark.parametrize(
    ("trouble", "when", "words"),
    [
        ("fill_memory", "step", "out of memory"),
        ("fill_disk", "step", "out of disk space"),
        ("open_files", "step", "out of file descriptors"),
        ("be_killed", "step", "when memory runs out"),
        ("abort_for_memory", "step", "out of memory"),
        ("fill_disk", "start", "out of disk space"),
        ("be_killed", "start", "when memory runs out"),
    ],
)
def test_in_a_worker_it_is_one_line(check, trouble, when, words):
    assert_bad_input(check(trouble, when), words)


def test_an_engine_that_aborts_for_no_such_reason_has_crashed(check):
    assert check("abort", "step").returncode == 1


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))])
def test_in_this_process_it_is_no_crash(monkeypatch, error):
    def step(self):
        raise RuntimeError("the engine's own wrapper") from error

    monkeypatch.setattr(type(Reference().start(scenario().config, [])), "step", step)
    with pytest.raises(OutOfResources):
        REFERENCE.run(scenario(add("a", 3)))


def test_at_start_up_it_is_no_refusal():
    class Engine:
        def start(self, config, trace):
            raise Refused("the config is not valid") from MemoryError()

    with pytest.raises(OutOfResources):
        run_scenario(Engine(), scenario())
