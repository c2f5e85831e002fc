import json
import random
import re

import pytest

from quickturn.models.misaki import Phonemiser, from_espeak, write_dictionary

# The symbols of misaki's dictionaries, as Kokoro 1.0 takes them.
SHARED = "AIWYbdfhijklmnpstuvwzðŋɑɔəɛɜɡɪɹʃʊʌʒʤʧˈˌθᵊɐ ,.?!:;"
SYMBOLS = {"us": SHARED + "OTæᵻ", "gb": SHARED + "Qaɒː"}


@pytest.mark.parametrize(
    ("accent", "expected"),
    [("us", "ɐ lˈɪTᵊl ʧˈɛɹ, nˈO bˈɜɹd."), ("gb", "ɐ lˈɪtᵊl ʧˈɛː, nˈQ bˈɜːd.")],
)
def test_each_accent_has_its_own_notation(accent, expected):
    assert from_espeak("A little chair, no bird.", accent) == expected


@pytest.mark.parametrize("accent", SYMBOLS)
def test_made_up_words_get_only_symbols_that_the_model_was_trained_on(accent):
    chance = random.Random(0)
    onsets = ["", "b", "ch", "j", "t", "th", "r", "l", "str", "kn", "h", "m"]
    rimes = ["a", "air", "ow", "oy", "er", "ur", "ight", "utton", "ttle", "ore", "ia", "ear", "ay"]
    for _ in range(150):
        word = "".join(chance.choice(onsets) + chance.choice(rimes) for _ in range(2))
        assert set(from_espeak(word, accent)) <= set(SYMBOLS[accent]), word


@pytest.fixture
def read(tmp_path):
    gold = {"water": "wˈɑɾəɹ", "the": "ði", "us": "ˈʌs", "for": "fɔɹ", "four": "fˈɔɹ"}
    gold["record"] = {"DEFAULT": "ɹˈɛkəɹd", "VERB": "ɹəkˈɔɹd"}
    gold["can"] = {"DEFAULT": "kæn", "None": "kˈæn"}
    silver = {"water": "wɹˈɔŋ", "nutshell": "nˈʌtʃˌɛl"}
    (tmp_path / "us_gold.json").write_text(json.dumps(gold))
    (tmp_path / "us_silver.json").write_text(json.dumps(silver))
    write_dictionary(tmp_path, tmp_path, "us")
    return Phonemiser(tmp_path, "us")


def test_a_listed_word_gets_the_dictionarys_sounds(read):
    assert read("Water, nutshell!") == "wˈɑTəɹ, nˈʌtʃˌɛl!"
    assert read("Four for the water") == "fˈɔɹ fɔɹ ðə wˈɑTəɹ"
    assert read("I can, I can water.") == "ˌI kˈæn, ˌI kæn wˈɑTəɹ."


def test_odd_text_never_loses_a_spoken_word(read):
    chance = random.Random(0)
    pieces = ["water", "U.S.", "iPhone", "42", "—", "(", "'", "é", ".", "&", "-", " ", " ", "\n"]
    for _ in range(100):
        text = " ".join("".join(chance.choices(pieces, k=8)).split())
        ours, espeaks = (re.findall(r"\w+", each) for each in (read(text), from_espeak(text, "us")))
        assert len(ours) >= len(espeaks), text


@pytest.mark.parametrize("text", ["The US team will record a record.", "Zyzzyva wat", "", "?"])
def test_the_sentence_settles_the_other_words(read, text):
    assert read(text) == from_espeak(text, "us")
