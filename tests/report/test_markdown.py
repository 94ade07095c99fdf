from dataclasses import replace

import pytest
from markdown_it import MarkdownIt
from support import ROOT, add, assert_bad_input, in_process, kvspec, overriding, scenario

from kvspec.cli.outputs import Outputs
from kvspec.engines.names import EngineName
from kvspec.reference.results import Results
from kvspec.report.bug_report import Attached, Sighting, bug_report
from kvspec.report.job_summary import MAX_BYTES, run_parts
from kvspec.report.saved import save
from kvspec.search.searching import replay

HANG = ROOT / "docs/findings/mamba-rounding.json"
MARKUP = "MARK ``` <img src=x> [a](b) @someone #1 *é* |\n````\n# MARK `"


def tokens(markdown):
    return [leaf for token in MarkdownIt().parse(markdown) for leaf in token.children or [token]]


def marked_up_run(folder):
    def complain(*arguments):
        raise ValueError(MARKUP)

    target = replace(in_process(overriding(Results, ending=complain)), name=MARKUP, waivers={"fairness": MARKUP})
    summary = replay(target, scenario(add("MARK ``` <b>", 1)))
    known = replace(summary.findings[0], excuse=MARKUP)
    summary = replace(summary, found=(*summary.found, known), remarks=(MARKUP,), not_checked=(MARKUP,))
    return summary, [save(summary.findings[0], summary.about, folder)]


def test_users_and_engines_text_stays_text(tmp_path):
    summary, findings = marked_up_run(tmp_path)
    Outputs(summary=tmp_path / "s.md").append_to_summary(run_parts(summary, findings))
    seen = Sighting(EngineName("vllm", scheduler=f"{MARKUP}.Class"), MARKUP, [MARKUP])
    for markdown in (
        (tmp_path / "s.md").read_text(),
        bug_report(findings[0].finding, seen, Attached("test_it.py", False)),
    ):
        assert {token.type for token in tokens(markdown) if "MARK" in token.content} == {"code_inline", "fence"}
        assert not {"html_inline", "html_block", "link_open", "em_open"} & {token.type for token in tokens(markdown)}


def test_a_summary_keeps_to_the_limit_with_what_the_file_already_has(tmp_path, capsys):
    summary, findings = marked_up_run(tmp_path)
    file, earlier = tmp_path / "s.md", b"x" * (MAX_BYTES - 5000)
    file.write_bytes(earlier)
    Outputs(summary=file).append_to_summary([*run_parts(summary, findings)] * 100)
    content = file.read_bytes()
    assert (content.startswith(earlier), len(content) <= MAX_BYTES) == (True, True)
    texts = [token.content for token in tokens(content[len(earlier) :].decode()) if token.type == "text"]
    assert (texts[0], "left out" in texts[-1]) == ("kvspec: violated", True)
    file.write_bytes(b"x" * (MAX_BYTES - 10))
    Outputs(summary=file).append_to_summary(run_parts(summary, findings))
    assert (file.stat().st_size, "too full" in capsys.readouterr().err) == (MAX_BYTES - 10, True)


def test_each_command_appends_its_verdict(tmp_path):
    commands = {
        ("replay", HANG, "reference@vllm-0.16.0"): "progress:zero-tokens",
        ("diff", "reference", "reference@vllm-0.16.0", "--replay", HANG): "agreement:",
        ("prove", "blocks_cover_their_tokens"): "blocks_cover_their_tokens",
        ("explore", "window", "--max-states=5"): "kvspec: inconclusive",
    }
    for command in commands:
        kvspec(*command, "--summary=ci/s.md", cwd=tmp_path)
    sections = (tmp_path / "ci/s.md").read_text().split("\n## ")[1:]
    assert all(words in section for words, section in zip(commands.values(), sections, strict=True))


@pytest.mark.parametrize(
    "command", [("replay", "s.json", "reference"), ("bisect", "s.json", "vllm@0.16.0..0.17.0")], ids=str
)
def test_a_summary_is_never_appended_to_an_input(tmp_path, command):
    (tmp_path / "s.json").write_text(HANG.read_text())
    assert_bad_input(kvspec(*command, "--summary=s.json", cwd=tmp_path), "would replace the input")
    assert (tmp_path / "s.json").read_text() == HANG.read_text()
