"""Language codes: one for each language however a client spells it, and how each is written."""

import re
from functools import lru_cache

from quickturn.runtime.errors import InputError

SIMPLIFIED = "zh-Hans"
TRADITIONAL = "zh-Hant"
CHINESE = (SIMPLIFIED, TRADITIONAL)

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
# The English name of each base code.
NAMES: dict[str, str] = dict(entry.strip().split(" ", 1) for entry in _TABLE.split(","))
_CHINESE_NAMES = {SIMPLIFIED: "Chinese (Simplified)", TRADITIONAL: "Chinese (Traditional)"}
# Every code that `canonical` can return.
CODES = frozenset(NAMES.keys() - {"zh"} | set(CHINESE))

# "zt" and "pb" are LibreTranslate's; the rest are older or wider ISO 639 codes.
ALIASES = {
    "zt": TRADITIONAL, "cmn": SIMPLIFIED, "pb": "pt", "no": "nb",
    "iw": "he", "in": "id", "fil": "tl",
}  # fmt: skip
_TAG = re.compile(r"[a-z]{2,3}(?:[-_][a-z0-9]{2,8}){0,3}")
_REGION = re.compile(r"[A-Z]{2}|[0-9]{3}")
_TRADITIONAL_SUBTAGS = {"hant", "tw", "hk", "mo"}
_UNSPACED_LANGUAGES = ("zh", "yue", "ja", "th", "lo", "my", "km", "bo")

# Unicode's names for the scripts of the languages that are not written in Latin letters.
_SCRIPTS = {
    "Arabic": "ar fa ku ps ug ur", "Armenian": "hy", "Bengali": "as bn",
    "Cyrillic": "be bg kk ky mk mn ru sr tg tt uk uz", "Devanagari": "hi mr ne", "Ethiopic": "am",
    "Georgian": "ka", "Greek": "el", "Gujarati": "gu", "Gurmukhi": "pa", "Han": "ja ko yue zh",
    "Hangul": "ko", "Hebrew": "he yi", "Hiragana": "ja", "Kannada": "kn", "Katakana": "ja",
    "Khmer": "km", "Lao": "lo", "Malayalam": "ml", "Myanmar": "my", "Oriya": "or",
    "Sinhala": "si", "Tamil": "ta", "Telugu": "te", "Thai": "th", "Tibetan": "bo",
}  # fmt: skip


@lru_cache(maxsize=256)
def base_code(tag: str) -> str:
    """Return a tag's first part in lower case: `zh` from `ZH`, `zh-CN` or `zh_Hans`."""
    return re.split("[-_]", tag.strip().lower())[0]


@lru_cache(maxsize=512)
def canonical(tag: str) -> str:
    """Return the code that translation uses for a tag, or raise `InputError` if it has none.

    Regions are dropped, and Chinese keeps its script: EN-US is en, and zh-TW is zh-Hant.
    """
    spelling = tag.strip().lower()
    if _TAG.fullmatch(spelling):
        language, *subtags = re.split("[-_]", spelling)
        if language in ("zh", "cmn"):
            if "hans" not in subtags and _TRADITIONAL_SUBTAGS.intersection(subtags):
                return TRADITIONAL
            return SIMPLIFIED
        code = ALIASES.get(language, language)
        if code in CODES:
            return code
    raise InputError(
        f"{tag[:40]!r} is not a language code such as en, de or zh-Hant.",
        code="unsupported_language",
    )


@lru_cache(maxsize=512)
def region_of(tag: str) -> str:
    """Return a tag's region in capitals, or "" if it has none: BR from `pt-br`, TW from `zh_TW`.

    `zh-CN` has none, because it is the usual way to say Simplified Chinese.
    """
    language, *subtags = re.split("[-_]", tag.strip().upper())
    if language == "PB":
        return "BR"
    region = next((subtag for subtag in subtags if _REGION.fullmatch(subtag)), "")
    return "" if region == "CN" and language in ("ZH", "CMN") else region


def with_region(code: str, region: str) -> str:
    """Return a canonical code with a region, if there is one: `pt-BR`, `zh-Hant-TW`."""
    return f"{code}-{region}" if region else code


@lru_cache(maxsize=512)
def regional(tag: str) -> str:
    """Return what `canonical` does, but with the tag's region."""
    return with_region(canonical(tag), region_of(tag))


@lru_cache(maxsize=256)
def spoken_code(tag: str) -> str:
    """Return the code that speech models use for a tag: the same however the language is written.

    Both Chinese scripts are `zh`, and Bokmål is `no`. An unknown tag gives its base code.
    """
    code = base_code(tag)
    code = base_code(ALIASES.get(code, code))
    return "no" if code == "nb" else code


def language_name(tag: str) -> str:
    """Return a language's English name, such as "German" or "Chinese (Traditional)"."""
    code = canonical(tag)
    return _CHINESE_NAMES.get(code) or NAMES[code]


def is_spaced(tag: str) -> bool:
    """Whether the language puts spaces between its words."""
    return spoken_code(tag) not in _UNSPACED_LANGUAGES


def scripts_of(tag: str) -> tuple[str, ...]:
    """Return Unicode's names for a language's scripts, except Latin, which all of them use."""
    code = base_code(tag)
    return tuple(script for script, codes in _SCRIPTS.items() if code in codes.split())


def is_right_to_left(tag: str) -> bool:
    """Whether the language is written from right to left."""
    return any(script in ("Arabic", "Hebrew") for script in scripts_of(tag))
