"""Mandarin phonemes. No Piper voice for Chinese can be had in tests, so its graphs stand in."""

import importlib
import json
import sys
from unittest.mock import MagicMock

import pytest
from pypinyin.contrib.tone_convert import to_tone3
from pypinyin.pinyin_dict import pinyin_dict

from quickturn.models import pinyin
from quickturn.models.store.families import load_voice
from quickturn.models.voice import WORD_GAP
from quickturn.tts.visemes import visemes
from tests.support import MODELS


def read(text):
    return " ".join("".join(word.syllables) or word.text for word in pinyin.words(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("银行，行走。", "yin2hang2 , xing2zou3 ."),
        ("銀行看著", "yin2hang2 kan4zhe5"),
        ("跑得快", "pao3de5kuai4"),
        ("，“这个” size 有吗？！", "zhe4ge5 size you3 ma5 ?"),
    ],
)
def test_words_are_read_in_context(text, expected):
    assert read(text) == expected


@pytest.mark.parametrize(
    ("syllable", "sounds"),
    dict(pair.split(":") for pair in ("zhi1:ꭧɨ", "xian1:ɕjɛn", "yuan2:ɥɛn", "bo1:pwo", "gui4:kwei",
         "liu4:ljou", "qiong2:ʨʰjʊŋ", "he2:xɤ", "jun1:ʨyn", "xiang3:ɕjaŋ", "er4:ɚ")).items(),
)  # fmt: skip
def test_a_syllable_has_its_ipa(syllable, sounds):
    assert "".join(pinyin.ipa(syllable)) == sounds


def test_every_reading_in_the_dictionary_can_be_said():
    examples = {to_tone3(said.split(",")[0]): chr(code) for code, said in pinyin_dict.items()}
    syllables = {s for word in pinyin.words("，".join(examples.values())) for s in word.syllables}
    assert len(syllables) > 1200
    assert all(pinyin.ipa(syllable)[1] for syllable in syllables)


@pytest.fixture
def piper_with(engine, tmp_path):
    def load(**changes):
        built = engine.models.store.path(MODELS["voice"])
        config = json.loads((built / "voice.json").read_bytes()) | {"language": {}} | changes
        (tmp_path / "voice.json").write_text(json.dumps(config))
        for name in "planner.onnx", "vocoder.onnx":
            (tmp_path / name).write_bytes((built / name).read_bytes())
        return load_voice(tmp_path, 1)

    return load


def test_a_pinyin_voice_gets_the_ids_that_piper_itself_would_give(piper_with, monkeypatch):
    for unused in "unicode_rbnf", "piper.g2pw_onnx":
        monkeypatch.setitem(sys.modules, unused, MagicMock())
    piper = importlib.import_module("piper.phonemize_chinese")
    voice = piper_with(phoneme_type="pinyin", phoneme_id_map=piper.PHONEME_TO_ID)
    phonemes = voice.phonemes("我爱绿色，买A款。")
    symbols = [phoneme for phoneme in phonemes if phoneme != WORD_GAP]
    assert " ".join(symbols) == "w o 3 Ø ai 4 l v 4 s e 4 , m ai 3 Ø ei 1 k uan 3 ."
    monkeypatch.setattr(voice, "latents", spy := MagicMock(wraps=voice.latents))
    plan = voice.plan(phonemes, speed=1)
    assert [voice.ids[symbol] for symbol in spy.call_args[0][0]] == piper.phonemes_to_ids(symbols)
    assert len(plan.starts) == len(plan.phonemes) + 1 == len(phonemes) + 1
    shapes = visemes(plan.phonemes, plan.starts * 12, plan.frames * 12)
    assert [shape.name for shape in shapes][-5:] == ["kk", "ou", "aa", "nn", "sil"]


def test_an_espeak_voice_reads_chinese_with_its_pauses(piper_with):
    voice = piper_with(espeak={"voice": "cmn"})
    phonemes = "".join(voice.phonemes("你好，马上来。"))
    assert voice.language == "zh"
    assert phonemes.startswith("n") and "ʂ" in phonemes.replace("s.", "ʂ")
    assert "," in phonemes and phonemes.endswith(".")
