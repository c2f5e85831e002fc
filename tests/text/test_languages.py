import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.runtime.errors import InputError
from quickturn.text.languages import CODES, canonical, is_spaced, language_name, spoken_code


@pytest.mark.parametrize(
    ("code", "spellings"),
    [
        ("zh-Hans", "zh ZH zh-CN zh-Hans ZH-HANS zh_cn zh-SG zh-Hans-TW"),
        ("zh-Hant", "zt ZT zh-TW ZH-HANT zh-HK zh_Hant_CN"),
        ("en", "en EN-US en-GB"),
        ("pt", "pt PT-BR pt-PT pb"),
        ("es", "ES-419"),
        ("nb", "NB no"),
    ],
)
def test_every_spelling_has_one_code(code, spellings):
    assert {canonical(spelling) for spelling in spellings.split()} == {code}


@settings(derandomize=True, max_examples=200)
@given(st.text("abdehnstz-_ HT\n", max_size=9))
def test_a_tag_is_a_named_language_or_a_clear_error(tag):
    try:
        code = canonical(tag)
    except InputError as error:
        assert "is not a language code" in str(error)
    else:
        assert code in CODES and canonical(code) == code and language_name(code)


@pytest.mark.parametrize(
    ("code", "spellings"),
    [("zh", "zh-TW zt cmn ZH-HANS"), ("no", "nb no nb_NO"), ("pt", "pb pt-BR"), ("haw", "haw")],
)
def test_speech_has_one_code_however_a_language_is_written(code, spellings):
    assert {spoken_code(spelling) for spelling in spellings.split()} == {code}


def test_korean_has_spaces_and_its_neighbours_have_none():
    assert [is_spaced(tag) for tag in ("ko", "zt", "ja-JP", "th")] == [True, False, False, False]
