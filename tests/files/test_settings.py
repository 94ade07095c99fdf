from pathlib import Path

import pytest

from kvspec.engines.names import parse_engine
from kvspec.files.settings import load_settings
from kvspec.spec.errors import KvspecError


def test_paths_are_relative_to_the_file_that_names_them(tmp_path, monkeypatch):
    (tmp_path / "src").mkdir()
    (tmp_path / "pyproject.toml").write_text('\ufeff[tool.kvspec]\r\nengine = "vllm,path=src"\r\nout = "found"\r\n')
    monkeypatch.chdir(tmp_path / "src")
    settings = load_settings(Path.cwd())
    assert [path.resolve() for path in parse_engine(settings.engine).paths] == [tmp_path / "src"]
    assert Path(settings.out).resolve() == tmp_path / "found"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('engin = "vllm"', "engin: unknown key"),
        ("time = 0", "time: Input should be greater than 0"),
        ("time = 5\nscenarios = 5", "both time and scenarios"),
        ("engine = vllm", "line 2"),
    ],
)
def test_a_bad_table_gets_a_message_that_names_the_cause(tmp_path, table, message):
    (tmp_path / "pyproject.toml").write_text(f"[tool.kvspec]\n{table}\n")
    with pytest.raises(KvspecError, match=message):
        load_settings(tmp_path)
