"""Installing, against a local folder of wheels that stand in for releases."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from zipfile import ZipFile

import pytest
from support import assert_bad_input, kvspec

from kvspec.engines.install import store
from kvspec.engines.install.releases import VLLM
from kvspec.subjects.backends import quietly


@pytest.fixture(autouse=True)
def private_cache_and_index(tmp_path, monkeypatch):
    with ZipFile(tmp_path / "vllm-0.99.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("vllm/__init__.py", "")
        wheel.writestr("vllm/_C.abi3.so", "")
        wheel.writestr("vllm-0.99.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: vllm\nVersion: 0.99.0\n")
        wheel.writestr("vllm-0.99.0.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    (tmp_path / "pip.conf").write_text(f"[global]\nno-index = true\nfind-links = {tmp_path}\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    monkeypatch.setenv("KVSPEC_CACHE", str(tmp_path / "cache"))


def test_a_release_comes_from_the_users_pip_settings_and_is_listed_and_removed(tmp_path):
    (folder,) = VLLM.install("v0.99", sys.executable, quietly).paths
    assert [path.name for path in (folder / "vllm").iterdir()] == ["__init__.py"]
    assert "vllm@0.99.0" in kvspec("engines", cwd=tmp_path).stdout
    assert kvspec("engines", "remove", "vllm@0.99.0", cwd=tmp_path).returncode == 0
    assert store.entries() == []


def test_an_unknown_release_is_one_message_and_leaves_nothing(tmp_path):
    assert_bad_input(kvspec("check", "vllm@0.98.0", cwd=tmp_path), "cannot get vLLM 0.98.0")
    assert store.entries() == []


def test_a_failed_install_is_one_message_and_leaves_no_half_environment(tmp_path):
    assert_bad_input(kvspec("check", "vllm@0.99.0", cwd=tmp_path), "cannot install", "torch")
    assert [folder.name for folder in store.entries()] == ["vllm@0.99.0"]


def test_two_runs_at_once_build_once():
    builds, second_waits = [], threading.Event()

    def build(folder):
        builds.append(folder)
        assert second_waits.wait(30)

    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(store.ensure, "entry", build, lambda *_: second_waits.set()) for _ in range(2)]
    assert runs[0].result() == runs[1].result()
    assert len(builds) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_install_that_is_cut_off_starts_afresh(number):
    code = (
        "import time; from kvspec.engines.install import store; "
        "store.ensure('entry', lambda folder: ((folder / 'half').touch(), time.sleep(60)), print)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(store.cache_folder().rglob("half")):
            time.sleep(0.05)
        process.send_signal(number)
    assert process.returncode == -number
    assert store.entries() == []
    assert os.listdir(store.ensure("entry", lambda folder: (folder / "whole").touch(), quietly)) == ["whole"]
