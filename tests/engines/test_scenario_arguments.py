"""A scenario is data: its `engine_args` set only what shapes scheduling."""

import json

import pytest
from support import ROOT, add, assert_bad_input, kvspec, scenario

from kvspec.engines.arguments import SGLANG, TRANSFORMERS, VLLM, scenario_arguments
from kvspec.files.scenarios import load_scenario, scenario_text
from kvspec.spec.config import Config
from kvspec.spec.errors import KvspecError, Unsupported


@pytest.mark.parametrize("allowed", [VLLM, SGLANG, TRANSFORMERS, ()])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("--trust-remote-code", ""),
        ("--trust-remote", ""),
        ("--trust_remote_code", ""),
        ("--model", "folder"),
        ("--model-path", "folder"),
        ("--config", "flags"),
        ("--scheduler-cls", "package.Class"),
        ("--kv-transfer-config", '{"kv_connector_module_path": "package"}'),
        ("--speculative-config.model", "folder"),
        ("--water", "0.1"),
        ("--watermark=0 --model", "folder"),
        ("varlen_compile_config", "1"),
        ("--watermark", "--trust-remote-code"),
        ("--watermark", "0\n"),
        ("--schedule-policy", "package.Class"),
        ("--kv-cache-dtype", "/a/path"),
        ("scheduler_type", '{"a": 1}'),
        ("--max-total-tokens", "99999999999"),
    ],
)
def test_anything_but_a_plain_setting_of_the_scheduler_is_refused_by_name(allowed, name, value):
    with pytest.raises(KvspecError, match=f"not run.*{name}"):
        scenario_arguments(Config(engine_args={name: value}), allowed)


def test_a_setting_of_another_engine_is_unsupported():
    with pytest.raises(Unsupported, match="--enable-mixed-chunk"):
        scenario_arguments(Config(engine_args={"--enable-mixed-chunk": ""}), VLLM)


@pytest.mark.parametrize(("folder", "allowed"), [("sglang", SGLANG), ("transformers", TRANSFORMERS)])
def test_the_settings_of_stored_findings_are_allowed(folder, allowed):
    configs = [load_scenario(file).config for file in (ROOT / "docs/findings" / folder).glob("*.json")]
    assert {name for config in configs for name in scenario_arguments(config, allowed)}


@pytest.mark.vllm
def test_what_lint_saves_is_run(engine):
    case = scenario(add("a", 1), engine_args={"--disable-hybrid-kv-cache-manager": ""})
    assert engine("vllm@0.35.0").examine(case).verdict == "holds"


@pytest.mark.vllm
def test_a_file_that_names_a_models_code_opens_and_is_not_run(tmp_path):
    model, mark = tmp_path / "model", tmp_path / "ran"
    model.mkdir()
    (model / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    (model / "own.py").write_text(f"open({str(mark)!r}, 'w')")
    case = scenario(add("a", 1), engine_args={"--trust-remote-code": "", "--model": str(model)})
    (tmp_path / "bug.json").write_text(scenario_text(case))
    assert load_scenario(tmp_path / "bug.json") == case
    result = kvspec("replay", "bug.json", "vllm@0.35.0", cwd=tmp_path, HF_HOME=str(tmp_path))
    assert_bad_input(result, "--trust-remote-code", "not run")
    assert not mark.exists()
