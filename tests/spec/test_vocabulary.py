import pytest
from support import add, scenario

from kvspec import Recorder, Unsupported, plain_layout, require_only
from kvspec.explore.model import Model, Workload
from kvspec.harness.media import Item, items_read
from kvspec.harness.outside import Offer, Outside
from kvspec.spec.config import Config, Group
from kvspec.spec.features import features_of, options_of, parse_features
from kvspec.spec.scenario import Grammar, Load


@pytest.mark.parametrize(
    ("knobs", "names"),
    [
        ({}, ""),
        ({"groups": (Group("full"), Group("mamba"))}, "mamba"),
        ({"drafter": "ngram", "drafts": 1}, "spec-decode"),
        ({"drafter": "draft-model", "drafts": 1}, "spec-decode,lookahead,draft-slots"),
        ({"watermark_percent": 1, "max_adapters": 1, "pipeline_stages": 2}, "watermark,lora,pipeline"),
        ({"connector": "producer", "encoder": "prompt", "media_size": 1}, "connector,encoder"),
        ({"encoder": "cross", "media_size": 1}, "encoder-decoder"),
        ({"long_prefill_threshold": 1, "pool_override": 1}, "threshold,pool-override"),
    ],
)
def test_the_least_setting_turns_a_feature_or_an_option_on(knobs, names):
    used = features_of(scenario(**knobs)) | options_of(Config(**knobs))
    assert used == parse_features(names.split(","), offered=tuple(used))


def test_a_chunk_reads_the_items_that_it_overlaps():
    items = [Item("a", "a", 4, 4)]
    assert [items_read(items, False, *chunk) for chunk in ((0, 4), (0, 5), (7, 9), (8, 9))] == [[], [0], [0], []]


def test_a_models_longest_prompt_leaves_room_to_sample_unless_it_pools():
    workload = Workload(1, (1, 256), ties=True)
    assert [each.tied for each in Model(Config(pooling=True), workload).workload.arrivals("r")] == [False, True] * 2
    with pytest.raises(ValueError, match="256 tokens does not fit"):
        Model(Config(), workload)


def outside_with(request):
    outside = Outside(plain_layout(Config(), connector="consumer", load_failure="recompute"))
    outside.expect(request)
    return outside


@pytest.mark.parametrize(
    ("load", "offer"),
    [(Load(40), (40, True)), (Load(39), (32, True)), (Load(40, steps=0), (39, False)), (Load(15), (0, False))],
)
def test_a_connector_offers_whole_blocks_or_all_that_a_step_allows(load, offer):
    assert outside_with(add("a", 40, loads=(load,))).offer("a", 0, 40) == Offer(*offer)


@pytest.mark.parametrize(("fails_at", "good_end"), [(None, 40), (40, 40), (39, 32), (3, 16)])
def test_a_load_ends_after_its_steps_and_fails_from_a_block_edge(fails_at, good_end):
    outside = outside_with(add("a", 40, loads=(Load(40, steps=2, late_answers=2, fails_at=fails_at),)))
    assert [outside.offer("a", 16, 40) for _ in range(3)] == [None, None, (40, True)]
    outside.accept("a", ((1, 2, 3),), 24)
    ended = [[(load.start, load.good_end, load.end) for load in outside.step().loaded] for _ in range(4)]
    assert ended == [[], [], [(16, good_end, 40)], []]


def test_with_no_step_to_wait_for_a_grammar_compiles_at_once():
    outside = outside_with(add("a", 40, grammar=Grammar(9)))
    assert (outside.is_compiling("a"), outside.compile(), outside.is_compiling("a")) == (True, ["a"], False)


def test_a_plain_adapter_cuts_outputs_to_the_model_length_and_declines_what_it_lacks():
    recorder = Recorder(plain_layout(Config(async_steps=True)), [])
    assert recorder.layout.steps_in_flight == 2
    assert [recorder.plain_request(add("a", 250, wanted))[1] for wanted in (5, 7)] == [5, 6]
    with pytest.raises(Unsupported, match="streaming"):
        recorder.plain_request(add("a", 1, streaming=True))
    with pytest.raises(Unsupported, match="priority"):
        require_only(Config(prefix_cache=True, priority=True), "prefix_cache")
