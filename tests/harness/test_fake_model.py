import pytest
from support import add

from kvspec import Config, plain_layout
from kvspec.harness.fake_kv import FakeKv
from kvspec.harness.fake_model import MEDIA, text_of, tokens_of
from kvspec.harness.media import Item, items_of, prompt_tokens
from kvspec.spec.layout import EncoderLayout
from kvspec.spec.scenario import REPLY


@pytest.mark.parametrize("length", [255, 256, 257])
def test_a_segment_has_its_length_and_begins_as_a_longer_one_does(length):
    assert tokens_of((("a", length),)) == tokens_of((("a", 600),))[:length]


def test_a_prompt_that_is_only_a_reply_is_what_the_model_samples():
    assert tokens_of(((REPLY, 3),)) == text_of(()).continuation(0, 3)


def test_stamps_count_from_one_and_each_stands_for_one_token():
    kv = FakeKv()
    assert kv.stamps(2) == [1, 2]
    with pytest.raises(ValueError):
        kv.compute([1, 2], [10])


def test_media_stand_in_the_prompt_unless_they_are_read_across():
    request = add("a", 3, media=("a",))
    inline, cross = (plain_layout(Config(), encoder=EncoderLayout(cross, 8, 8, 8)) for cross in (False, True))
    assert prompt_tokens(request, inline) == [MEDIA] * 3
    assert prompt_tokens(request, cross) == prompt_tokens(request, plain_layout(Config())) == tokens_of(request.prompt)
    assert items_of(request, cross) == [Item("a", "a", 0, 8)]
