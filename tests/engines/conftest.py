from pathlib import Path

import pytest

from kvspec.subjects.backends import open_engine


@pytest.fixture(scope="session")
def subclass(tmp_path_factory):
    """Gives vLLM 0.35.0 with a scheduler class of this folder. All of them share a worker, as a start takes seconds."""
    choice = tmp_path_factory.mktemp("subclass") / "choice"
    choice.write_text("planted.ShortestFirst")
    name = f"vllm@0.35.0,path={Path(__file__).parent},scheduler=chosen.Chosen"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CHOICE", str(choice))
        with open_engine(name, frozenset({"prefix-cache", "window", "abort", "async"})) as target:
            patch.undo()

            def choose(scheduler):
                choice.write_text(scheduler)
                return target

            yield choose
