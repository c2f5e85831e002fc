"""Writing systems: which characters belong to which, and the two ways of writing Chinese."""

from difflib import SequenceMatcher
from functools import cache
from typing import TYPE_CHECKING

import regex

from quickturn.text.languages import SIMPLIFIED, TRADITIONAL

if TYPE_CHECKING:
    from opencc import OpenCC

# Each of these goes between brackets in a pattern of the `regex` library: rf"[{HAN}]+".
HAN = r"\p{Han}"
KANA = r"\p{Hiragana}\p{Katakana}ー"  # Unicode gives the long vowel mark to neither script
HANGUL = r"\p{Hangul}"
HAN_KANA = HAN + KANA  # Chinese and Japanese
CJK = HAN_KANA + HANGUL
# The scripts that put no spaces between words. Korean has spaces.
UNSPACED_SCRIPTS = HAN_KANA + r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"

HAN_CHARACTER = regex.compile(rf"[{HAN}]")
KANA_CHARACTER = regex.compile(rf"[{KANA}]")
CJK_CHARACTER = regex.compile(rf"[{CJK}]")
_HAN_RUN = regex.compile(rf"[{HAN}]+")

# OpenCC's conversion to each script. These use Taiwan's character forms, not its vocabulary.
_CONVERSIONS = {SIMPLIFIED: "tw2s", TRADITIONAL: "s2tw"}
# Its conversions to and from a region's own forms and vocabulary.
_REGIONAL_CONVERSIONS = {
    (TRADITIONAL, "TW"): "s2twp",
    (TRADITIONAL, "HK"): "s2hkp",
    (TRADITIONAL, "MO"): "s2hkp",
    (SIMPLIFIED, "TW"): "tw2sp",
    (SIMPLIFIED, "HK"): "hk2sp",
    (SIMPLIFIED, "MO"): "hk2sp",
}


def load_chinese_converter(script: str, region: str = "") -> None:
    """Load what `chinese_script_of` and `to_chinese_script` need.

    Each direction takes 0.1 s, so call this off the event loop.
    """
    _converter("t2s")
    _converter(_CONVERSIONS[script])
    _converter(_conversion(script, region))


def chinese_script_of(text: str) -> str | None:
    """Return `SIMPLIFIED` or `TRADITIONAL`, or None if every character is the same in both."""
    han = "".join(_HAN_RUN.findall(text))
    converted = _converter("t2s").convert(han)
    traditional = sum(a != b for a, b in zip(han, converted, strict=False))
    # Big5 holds no Simplified forms.
    simplified = han.encode("big5", "replace").decode("big5").count("?")
    if traditional == simplified == 0:
        return None
    return TRADITIONAL if traditional > simplified else SIMPLIFIED


def to_chinese_script(text: str, script: str, region: str = "") -> str:
    """Write the Chinese characters of a text in `SIMPLIFIED` or `TRADITIONAL` form.

    With the `region` of the Traditional side, words change too, and so may the length.
    """
    converter = _converter(_conversion(script, region))
    # Only the Chinese goes to OpenCC, which takes a C string and so cannot carry a NUL.
    return _HAN_RUN.sub(lambda run: converter.convert(run[0]), text)


def regional_words(text: str, script: str, region: str) -> list[tuple[int, int, str]]:
    """Return the start, end and new text of each place that a region writes in its own way."""
    if (script, region) not in _REGIONAL_CONVERSIONS:
        return []
    plain = to_chinese_script(text, script)
    regional = to_chinese_script(text, script, region)
    if plain == regional:
        return []
    changes = SequenceMatcher(None, plain, regional, autojunk=False).get_opcodes()
    return [
        (start, end, regional[first:last])
        for kind, start, end, first, last in changes
        if kind != "equal"
    ]


def _conversion(script: str, region: str) -> str:
    return _REGIONAL_CONVERSIONS.get((script, region), _CONVERSIONS[script])


@cache
def _converter(conversion: str) -> "OpenCC":
    from opencc import OpenCC

    return OpenCC(conversion)
