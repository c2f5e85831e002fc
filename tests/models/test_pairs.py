"""Which model translates a pair. The registry is out of reach in all of these."""

import shutil

import pytest

from quickturn.engine import Engine
from quickturn.models.pairs import starting_pairs
from quickturn.models.store import ModelStore
from quickturn.models.translator import SourceSentence
from quickturn.runtime.errors import InputError, ModelError
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.settings import Settings
from tests.support import MODELS
from tests.translating import T5


@pytest.fixture
def cache(translating, tmp_path):
    """A cache that holds T5 alone."""
    slot = translating.models.store.path(T5).parent
    shutil.copytree(slot, tmp_path / "models" / slot.name)
    return tmp_path


@pytest.mark.parametrize(
    ("named", "languages", "pairs"),
    [
        (None, (), "zh>en en>zh"),
        (None, ("zh-CN", "en", "zh-TW"), "zh>en en>zh"),
        (None, ("de",), "de>en en>de"),
        (None, ("zh", "de"), "zh>en en>de de>en en>zh"),
        (None, ("en",), "zh>en en>zh"),
        (T5, (), "en>de en>fr en>ro"),
        (T5, ("fr", "en"), "en>fr"),
        ("firefox/ja-en", (), "ja>en"),
        ("llm", ("sw", "zh"), "sw>zh"),
    ],
)
def test_a_start_loads_the_pairs_of_its_languages(named, languages, pairs):
    first = starting_pairs(named, languages, ModelStore(Settings()))[0]
    assert sorted(map(">".join, first)) == sorted(pairs.split())


def test_languages_that_the_model_lacks_are_refused():
    with pytest.raises(InputError, match=r"zh to en\. There are: en to de, fr, ro\."):
        starting_pairs(T5, ("zh", "en"), ModelStore(Settings()))


async def test_t5_stands_in_for_firefox_and_says_why(cache, caplog):
    with Engine(only="translate", languages="en,de", cache=cache) as engine:
        await engine.models.warm()
        [used] = engine.models.in_use()
    assert used.id == T5
    assert "QUICKTURN_FIREFOX_REGISTRY" in used.fallback
    assert "quickturn models pull firefox/en-de" in used.fallback
    assert "Cannot download firefox/de-en" in caplog.text


async def test_t5_never_stands_in_for_a_pair_that_it_lacks(cache):
    with Engine(only="translate", languages="zh,en", cache=cache) as engine:
        with pytest.raises(ModelError, match=r"Cannot download firefox/zh-en: .* out of reach"):
            await engine.models.warm()
        assert engine.models.in_use() == []


async def test_a_named_model_is_never_swapped(cache):
    with Engine(translator="firefox/en-de", cache=cache) as engine, pytest.raises(ModelError):
        await engine.models.translator("en", "de")


@pytest.mark.parametrize("kind", ["llm", "id", "url"])
async def test_a_chat_model_takes_any_pair(server, kind):
    named = {"llm": "llm", "id": MODELS["llm"], "url": f"{server}/v1"}[kind]
    with Engine(translator=named, llm=f"{server}/v1" if kind == "llm" else None) as engine:
        assert engine.models.translation_pairs() is None
        translator = await engine.models.translator("fr", "en")
        [output] = await translator.translate([SourceSentence("Bonjour")], Urgency.REQUEST)
        assert output.text
        assert [used.job for used in engine.models.in_use()] == ["chat"]


async def test_another_kind_of_model_is_refused(engine):
    with Engine(translator=MODELS["asr"]) as other, pytest.raises(ModelError, match="recognition"):
        await other.models.translator("en", "de")
