"""Installing from an index on loopback, which stands in for PyPI, PyTorch's index or a proxy."""

import os
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from support import KVSPEC, assert_bad_input, kvspec

from kvspec.engines.install import environment, store
from kvspec.spec.errors import KvspecError


class Index(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.server.forbids(self.path):
            self.send_error(403)
        else:
            super().do_GET()

    def do_CONNECT(self):
        self.send_error(403)

    def log_message(self, *_):
        pass


@pytest.fixture
def index(tmp_path, monkeypatch):
    def publish(where, name, version, code=""):
        folder = tmp_path / where / name
        folder.mkdir(parents=True, exist_ok=True)
        with ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w", ZIP_DEFLATED) as wheel:
            metadata = f"{name}-{version}.dist-info"
            wheel.writestr(f"{name}/__init__.py", f"version = {version!r}\n{code}")
            wheel.writestr(f"{metadata}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
            wheel.writestr(f"{metadata}/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
            wheel.writestr(f"{metadata}/RECORD", "")

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Index, directory=tmp_path)) as server:
        server.url, server.publish, server.forbids = f"http://127.0.0.1:{server.server_port}", publish, lambda _: False
        for name in [name for name in os.environ if name.startswith("PIP_") or name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple")
        monkeypatch.setenv("PIP_RETRIES", "0")
        monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
        monkeypatch.setenv("KVSPEC_CACHE", str(tmp_path / "cache"))
        Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def assert_one_line(result, *words):
    assert_bad_input(result, *words)
    assert len([line for line in result.stderr.splitlines() if not line.startswith(("downloading", "unpacking"))]) == 1
    assert store.entries() == []


@pytest.mark.parametrize("ending", ["/", ".whl"])
def test_an_index_that_forbids_is_named_as_the_cause(index, tmp_path, ending):
    index.publish("simple", "vllm", "0.99.0")
    index.forbids = lambda path: path.endswith(ending)
    assert_one_line(kvspec("check", "vllm@0.99.0", cwd=tmp_path), "cannot get vLLM 0.99.0", "403")


def test_a_proxy_that_forbids_is_named_as_the_cause(index, tmp_path):
    secure = index.url.replace("http:", "https:")
    result = kvspec("check", "vllm@0.99.0", cwd=tmp_path, PIP_INDEX_URL=secure, https_proxy=index.url)
    assert_one_line(result, "cannot get vLLM 0.99.0", "proxy", "403")


def test_a_release_that_the_index_lacks_is_not_blamed_on_the_network(index, tmp_path):
    assert_one_line(kvspec("check", "vllm@0.99.0", cwd=tmp_path), "No matching distribution")


def test_a_write_that_fails_while_unpacking_leaves_nothing(index, tmp_path):
    index.publish("simple", "vllm", "0.99.0", code="#" * 10**7)
    command = ["bash", "-c", 'ulimit -f 1000; exec "$@"', "-", *KVSPEC, "check", "vllm@0.99.0"]
    assert_one_line(subprocess.run(command, cwd=tmp_path, capture_output=True, text=True), "File too large")


@pytest.fixture
def small_lock(index, tmp_path, monkeypatch):
    """The main index has torch's default build, and a newer release of the one locked package."""
    index.publish("simple", "torch", "2.13.0")
    index.publish("simple", "locked", "1.0")
    index.publish("simple", "locked", "2.0")
    (tmp_path / "lock.txt").write_text("locked==1.0\n")
    monkeypatch.setattr(environment, "ENVIRONMENT", tmp_path / "lock.txt")
    monkeypatch.setattr(environment, "TORCH_INDEX", f"{index.url}/cpu")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has two builds of torch")
@pytest.mark.usefixtures("small_lock")
class TestTorch:
    def versions(self):
        python = environment.shared_python(lambda *_: None)
        code = "import torch, locked; print(torch.version, locked.version)"
        return subprocess.check_output([python, "-I", "-c", code], text=True).split()

    def test_the_cpu_build_comes_from_pytorchs_index(self, index):
        index.publish("cpu", "torch", "2.13.0+cpu")
        assert self.versions() == ["2.13.0+cpu", "1.0"]

    def test_a_mirror_serves_when_that_index_is_blocked(self, index):
        index.publish("simple", "torch", "2.13.0+cpu")
        index.forbids = lambda path: path.startswith("/cpu")
        assert self.versions() == ["2.13.0+cpu", "1.0"]

    def test_the_build_of_several_gigabytes_is_never_taken(self, index):
        index.forbids = lambda path: path.startswith("/cpu")
        with pytest.raises(KvspecError, match=r"torch for the CPU.*403.*PIP_FIND_LINKS"):
            self.versions()
