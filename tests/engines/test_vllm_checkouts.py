"""A copy of a release stands for a checkout in the middle of a pull request."""

import os
import shutil

import pytest
from support import assert_bad_input, kvspec, report

from kvspec.engines.vllm.install import install
from kvspec.subjects.backends import quietly

pytestmark = pytest.mark.vllm

MEND = """\
def abort_request(core, request):
    core.cancel_requests([request])
"""


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """The folder, and the engine name that runs it on a Python that has vLLM's dependencies but no vLLM."""
    release, folder = install("0.35.0", "", quietly), tmp_path_factory.mktemp("checkout")
    shutil.copytree(release.paths[0] / "vllm", folder / "vllm")
    os.remove(folder / "vllm/_version.py")
    edit(
        folder / "vllm/v1/core/sched/output.py", "    skip_drafts: bool", "    novelty: int = 0\n    skip_drafts: bool"
    )
    yield folder, f"vllm,path={folder},python={release.python}"
    shutil.rmtree(folder)


def check(engine, cwd):
    return kvspec("check", engine, "--features=abort", "--scenarios=30", "--seed=1", "--json=report.json", cwd=cwd)


def test_a_checkout_with_no_version_and_a_new_field_runs_unchanged(checkout, tmp_path):
    assert check(checkout[1], tmp_path).returncode == 0
    assert any("novelty" in gap for gap in report(tmp_path)["not_checked"])


def test_a_renamed_method_is_an_error_that_an_adapter_file_mends(checkout, tmp_path, request):
    folder, engine = checkout
    core = folder / "vllm/v1/engine/core.py"
    edit(core, "abort_requests(", "cancel_requests(")
    request.addfinalizer(lambda: edit(core, "cancel_requests(", "abort_requests("))
    assert_bad_input(check(engine, tmp_path), "`abort_request`", "abort_requests", "adapter=FILE")
    (tmp_path / "mend.py").write_text(MEND)
    assert check(f"{engine},adapter=mend.py", tmp_path).returncode == 0
    assert report(tmp_path)["stats"]["situations"]["abort-running"]


def test_a_misspelt_hook_is_named(tmp_path):
    (tmp_path / "mend.py").write_text(MEND.replace("abort_request", "abort"))
    assert_bad_input(check("vllm@0.35.0,adapter=mend.py", tmp_path), "abort is no hook", "abort_request")
