"""Writing systems: which characters belong to which, and the two ways of writing Chinese."""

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


def load_chinese_converter(script: str) -> None:
    """Load what `chinese_script_of` and `to_chinese_script` need.

    Each direction takes 0.1 s, so call this off the event loop.
    """
    _converter("t2s")
    _converter(_CONVERSIONS[script])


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


def to_chinese_script(text: str, script: str) -> str:
    """Write the Chinese characters of a text in `SIMPLIFIED` or `TRADITIONAL` form."""
    converter = _converter(_CONVERSIONS[script])
    # Only the Chinese goes to OpenCC, which takes a C string and so cannot carry a NUL.
    return _HAN_RUN.sub(lambda run: converter.convert(run[0]), text)


@cache
def _converter(conversion: str) -> "OpenCC":
    from opencc import OpenCC

    return OpenCC(conversion)
