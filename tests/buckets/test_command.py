"""The commands on buckets, with kvspec's profiles of vllm-gaudi as the engines."""

import pytest
from support import ROOT, assert_bad_input, kvspec, report

PROFILE = "reference@vllm-gaudi-091bbadd"
SMALL = ("--max-model-len", 2048, "--max-num-seqs", 8, "--max-num-batched-tokens", 512)
JSON = ("--json", "report.json")


def test_a_gap_is_reported_with_a_scenario_and_a_plot(tmp_path):
    result = kvspec("buckets", *SMALL, *JSON, "--plot", "new/plot.png", cwd=tmp_path, VLLM_DECODE_BS_BUCKET_MAXX="1")
    found = report(tmp_path)
    assert (result.returncode, found["prompt"]["gaps"], found["decode"]["gaps"]) == (
        1,
        [[[1, 1, 16], [1, 126, 16]]],
        [],
    )
    assert "not the plugin's code" in result.stdout
    assert "did you mean VLLM_DECODE_BS_BUCKET_MAX?" in result.stdout
    assert (tmp_path / "new/plot.png").read_bytes().startswith(b"\x89PNG")
    (finding,) = found["findings"]
    replays = [(finding["scenario"], PROFILE), (finding["scenario"], "reference"), (finding["witness"], "reference")]
    assert [kvspec("replay", *each, cwd=tmp_path).returncode for each in replays] == [1, 0, 0]


def test_each_suggestion_covers_every_shape_within_the_cap(tmp_path):
    kvspec("buckets", *SMALL, *JSON, "--max-buckets", 60, cwd=tmp_path)
    with_a_file, without = report(tmp_path)["suggestions"]
    assert with_a_file["mean_padding"] <= without["mean_padding"]
    for suggestion in (with_a_file, without):
        assert kvspec("buckets", *SMALL, *JSON, cwd=tmp_path, **suggestion["environment"]).returncode == 0
        again = report(tmp_path)
        assert again["buckets"] == suggestion["buckets"] <= 60
        assert again["mean_padding"] == suggestion["mean_padding"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("VLLM_DECODE_BS_BUCKET_STEP", "0"),
        ("VLLM_PROMPT_CTX_BUCKET_MIN", "-1"),
        ("VLLM_PROMPT_QUERY_BUCKET_MAX", "2k"),
        ("VLLM_BUCKETING_STRATEGY", "linear"),
        ("VLLM_CONTIGUOUS_PA", "ture"),
        ("VLLM_MERGED_PREFILL", "1"),
    ],
)
def test_a_bad_variable_is_named(name, value, tmp_path):
    assert_bad_input(kvspec("buckets", *SMALL, cwd=tmp_path, **{name: value}), name)


def test_bad_sizes_are_named(tmp_path):
    assert_bad_input(kvspec("buckets", *SMALL, "--num-blocks", 3, cwd=tmp_path), "--num-blocks", "17")
    huge = ("--max-model-len", 2**20, "--max-num-batched-tokens", 2**20)
    assert_bad_input(kvspec("buckets", *huge, cwd=tmp_path, VLLM_BUCKETING_STRATEGY="lin"), "300,000")


def test_a_baseline_holds_findings_about_buckets(tmp_path):
    search = ("check", PROFILE, "--scenarios", 3, "--seed", 1, "--baseline", "known.json", *JSON)
    assert kvspec(*search, "--update-baseline", cwd=tmp_path).returncode == 0
    assert kvspec(*search, cwd=tmp_path).returncode == 0
    assert report(tmp_path)["known"] and not report(tmp_path)["stale"]


def test_a_difference_in_buckets_replays(tmp_path):
    engines = (PROFILE, "reference@vllm-gaudi-b42e6ae4")
    assert kvspec("diff", *engines, "--scenarios", 3, "--seed", 1, *JSON, cwd=tmp_path).returncode == 1
    finding = report(tmp_path)["findings"][0]
    assert finding["kind"] == "buckets"
    assert kvspec("diff", *engines, "--replay", finding["scenario"], cwd=tmp_path).returncode == 1


def test_a_scenario_of_the_other_kind_is_no_pass(tmp_path):
    pairs = (("gaudi/last-context", "reference@vllm-0.16.0"), ("null-block", PROFILE))
    for file, engine in pairs:
        assert kvspec("replay", ROOT / f"docs/findings/{file}.json", engine, cwd=tmp_path).returncode == 3


@pytest.mark.parametrize(("engine", "outcome"), [("reference@buckets", "passed"), (PROFILE, "failed")])
def test_pytest_searches_the_buckets(pytester, engine, outcome):
    pytester.makeconftest(
        "from hypothesis import settings as s\ns.register_profile('q', max_examples=3)\ns.load_profile('q')"
    )
    result = pytester.runpytest_subprocess("--stateful-only", "--kvspec-engine", engine, "-k", "linear")
    result.assert_outcomes(**{outcome: 1}, deselected=3)
