"""Languages."""

import re
from functools import lru_cache

from quickturn.runtime.errors import InputError

_TABLE = """
af Afrikaans, am Amharic, ar Arabic, as Assamese, az Azerbaijani, be Belarusian, bg Bulgarian,
bn Bengali, bo Tibetan, bs Bosnian, ca Catalan, cs Czech, cy Welsh, da Danish, de German, el Greek,
en English, eo Esperanto, es Spanish, et Estonian, eu Basque, fa Persian, fi Finnish, fr French,
ga Irish, gd Scottish Gaelic, gl Galician, gu Gujarati, ha Hausa, he Hebrew, hi Hindi, hr Croatian,
ht Haitian Creole, hu Hungarian, hy Armenian, id Indonesian, ig Igbo, is Icelandic, it Italian,
ja Japanese, jv Javanese, ka Georgian, kk Kazakh, km Khmer, kn Kannada, ko Korean, ku Kurdish,
ky Kyrgyz, la Latin, lb Luxembourgish, lo Lao, lt Lithuanian, lv Latvian, mg Malagasy, mi Maori,
mk Macedonian, ml Malayalam, mn Mongolian, mr Marathi, ms Malay, mt Maltese, my Burmese,
nb Norwegian, ne Nepali, nl Dutch, nn Norwegian Nynorsk, or Odia, pa Punjabi, pl Polish, ps Pashto,
pt Portuguese, ro Romanian, ru Russian, rw Kinyarwanda, si Sinhala, sk Slovak, sl Slovenian,
so Somali, sq Albanian, sr Serbian, sv Swedish, sw Swahili, ta Tamil, te Telugu, tg Tajik, th Thai,
tk Turkmen, tl Filipino, tr Turkish, tt Tatar, ug Uyghur, uk Ukrainian, ur Urdu, uz Uzbek,
vi Vietnamese, xh Xhosa, yi Yiddish, yo Yoruba, yue Cantonese, zh Chinese, zu Zulu
"""

NAMES: dict[str, str] = dict(entry.strip().split(" ", 1) for entry in _TABLE.split(","))


HAN_RANGE = "\u3400-\u9fff\U00020000-\U000323af"  # for a class in a regular expression


@lru_cache(maxsize=256)
def base_code(tag: str) -> str:
    """`zh` from `ZH`, `zh-CN` or `zh_Hans`."""
    return re.split("[-_]", tag.strip().lower())[0]


def is_spaced(tag: str) -> bool:
    """Whether the language puts spaces between its words."""
    return base_code(tag) not in ("zh", "zt", "yue", "ja", "th", "lo", "my", "km", "bo")


def spoken_code(tag: str) -> str:
    """As `base_code`, but the same for every way of writing one spoken language."""
    code = base_code(tag)
    return {"zt": "zh", "cmn": "zh", "pb": "pt", "nb": "no"}.get(code, code)


SIMPLIFIED, TRADITIONAL = "zh-Hans", "zh-Hant"
CHINESE = (SIMPLIFIED, TRADITIONAL)

_NAMES = {code: language_name for code, language_name in NAMES.items() if code != "zh"} | {
    SIMPLIFIED: "Chinese (Simplified)",
    TRADITIONAL: "Chinese (Traditional)",
}
CODES = frozenset(_NAMES)

# "zt" and "pb" are LibreTranslate's; the rest are older or wider ISO 639 codes.
_ALIASES = {"zt": TRADITIONAL, "pb": "pt", "no": "nb", "iw": "he", "in": "id", "fil": "tl"}
_TAG = re.compile(r"[a-z]{2,3}(?:[-_][a-z0-9]{2,8}){0,3}")

# Unicode's names for the scripts of the languages that are not written in Latin letters.
_SCRIPTS = {
    "Arabic": "ar fa ku ps ug ur", "Armenian": "hy", "Bengali": "as bn",
    "Cyrillic": "be bg kk ky mk mn ru sr tg tt uk uz", "Devanagari": "hi mr ne", "Ethiopic": "am",
    "Georgian": "ka", "Greek": "el", "Gujarati": "gu", "Gurmukhi": "pa", "Han": "ja ko yue zh",
    "Hangul": "ko", "Hebrew": "he yi", "Hiragana": "ja", "Kannada": "kn", "Katakana": "ja",
    "Khmer": "km", "Lao": "lo", "Malayalam": "ml", "Myanmar": "my", "Oriya": "or",
    "Sinhala": "si", "Tamil": "ta", "Telugu": "te", "Thai": "th", "Tibetan": "bo",
}  # fmt: skip


@lru_cache(maxsize=512)
def canonical(tag: str) -> str:
    """Regions are dropped: EN-US is en, and zh-TW is zh-Hant."""
    spelling = tag.strip().lower()
    if _TAG.fullmatch(spelling):
        language, *subtags = re.split("[-_]", spelling)
        if language == "zh":
            traditional = "hans" not in subtags and {"hant", "tw", "hk", "mo"} & set(subtags)
            return TRADITIONAL if traditional else SIMPLIFIED
        if (code := _ALIASES.get(language, language)) in CODES:
            return code
    raise InputError(
        f"{tag[:40]!r} is not a language code such as en, de or zh-Hant.",
        code="unsupported_language",
    )


def language_name(code: str) -> str:
    return _NAMES[canonical(code)]


def scripts_of(code: str) -> tuple[str, ...]:
    """The scripts of a language besides Latin, which turns up in all of them."""
    return tuple(script for script, codes in _SCRIPTS.items() if base_code(code) in codes.split())
