"""Written text as a person would read it aloud, ready for a voice to turn into phonemes."""

import html
import re

from quickturn.text.languages import HAN_RANGE
from quickturn.tts import abbreviations, chinese_numerals, markdown, numerals

_ENTITY = re.compile(r"&#?\w{2,8};")
_INVISIBLE = re.compile(
    "[\r\xad®™\u200b\u200d-\u200f\u202a-\u202e\u2060-\u206f\u20e3\ufe00-\ufe0f\ufeff]"
)
_UNSPEAKABLE = re.compile(
    "[\x00-\x09\x0b-\x1f\x7f-\xa0\u2009\u202f"  # odd spaces; espeak takes \x01 as a command
    "\u2139\u2194-\u21ff\u2300-\u23ff\u2500-\u27bf\u2900-\u297f\u2b00-\u2bff\U0001f000-\U0001faff"
    "\ud800-\uf8ff\ufff0-\uffff\U000e0000-\U0010ffff]"  # surrogates, private use, flag tags
)

_URL = re.compile(
    r"""(?<![A-Za-z0-9@./-])
    (?: (?:https?://(?:www\.)?|www\.) (?P<host>[\w-]++(?:\.[\w-]++)*+)
      | (?P<bare>(?:[a-z0-9-]{1,63}\.){1,4}(?:com|org|net|edu|gov|io|ai|dev|app|co|uk|cn|de)\b) )
    (?P<rest> (?:[/?\#]|:(?=\d)) (?:[\w/?\#:.,=&%+~@-]*[A-Za-z0-9/])? (?<![?\#]) )?""",
    re.VERBOSE | re.ASCII,
)
_READABLE_PATH = re.compile(r"(?::\d+)?(?:/[\w.-]{1,24}){0,3}(?=/?(?:[?#]|\Z))")
_EMAIL = re.compile(
    r"(?<![A-Za-z0-9.+-])[A-Za-z0-9][\w.+-]{0,63}@[\w-]+(?:\.[A-Za-z0-9-]+)+", re.ASCII
)
_ADDRESS_SIGNS = {".": "dot", "/": "slash", "@": "at", "-": "dash", "_": "underscore", ":": "colon"}
_ADDRESS_WORDS = str.maketrans({sign: f" {word} " for sign, word in _ADDRESS_SIGNS.items()})

_CHINESE_ADDRESS_WORDS = str.maketrans(
    {".": "点", "/": "斜杠", "@": " at ", "-": "杠", "_": "下划线"}
)

_HAN = re.compile(f"[{HAN_RANGE}]")
_KANA = re.compile("[\u3041-\u30fa]")
_LATIN_WORD = re.compile("[A-Za-z][a-z]+")
MIN_FOREIGN_WORDS = 3  # fewer may be a name that opens a Chinese sentence

_ENGLISH_SIGNS = {
    "<=": "is at most", ">=": "is at least", "!=": "is not", "==": "equals", "&": "and",
    "<": "less than", ">": "greater than", "->": "to", "→": "to", "=>": "gives",
    "and/or": "and or", "w/o": "without", "w/": "with",
}  # fmt: skip
_ENGLISH_SIGN = re.compile(
    r"[<>!=]=|[-=]>|[→&]|(?<= )[<>](?= )|[<>](?=\$?\d)|\b(?:and/or|w/o)\b|\bw/(?= )"
)

_TIDYING = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # espeak can take [[...]] for phonemes and <...> for markup.
        (r"[\[\]<>{}\s•]+", " "),
        (r"(?<=[a-z]{2})\.(?=[A-Z][a-z])", ". "),
        # Piper runs the words around an ellipsis together, and does not pause at a hyphen.
        (r" ?(?:\.{2,}+|…++) ?(?=(\w)?)", lambda dots: ", " if dots[1] else ". "),
        (r" --? |(?<=\w)--(?=\w)", " — "),
        (r" (?=[.,;:!?)](?!\w))", ""),
        # What is left of the sentence before would be read out: "exclamation".
        (r"""\A(?:[ ,;:!?)”’。，！？）」』]|["'.](?!\w))+""", ""),
    )
]


def is_chinese(text: str) -> bool | None:
    """None where there is too little to tell."""
    if _HAN.search(text):
        return not _KANA.search(text)
    return False if len(_LATIN_WORD.findall(text)) >= MIN_FOREIGN_WORDS else None


def spoken(text: str, language: str) -> str:
    """`text` may be unfinished. The result is empty when there is nothing to say."""
    language = language.lower().replace("_", "-")
    if language == "zh" and is_chinese(text) is False and not _HAN.search(text):
        language = "en"
    english = language.partition("-")[0] == "en"
    # In other languages espeak has its own words for the signs.
    signs = _ADDRESS_WORDS if english else _CHINESE_ADDRESS_WORDS if language == "zh" else {}
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    text = _UNSPEAKABLE.sub(" ", _INVISIBLE.sub("", text))
    text = markdown.prose(_read_addresses(markdown.without_targets(text), signs))
    if english:
        text = _ENGLISH_SIGN.sub(lambda sign: f" {_ENGLISH_SIGNS[sign[0]]} ", text)
        text = abbreviations.expand(" ".join(text.split()))
        text = numerals.read(text, day_first=language not in ("en", "en-us"))
    elif language == "zh":
        text = chinese_numerals.read(text)
    for pattern, replacement in _TIDYING:
        text = pattern.sub(replacement, text)
    return text.strip()


def _read_addresses(text: str, signs: dict[int, str]) -> str:
    def read_url(url: re.Match[str]) -> str:
        """Nobody reads out a scheme, a query or a long path."""
        path = _READABLE_PATH.match(url["rest"] or "")
        return ((url["host"] or url["bare"]) + (path[0] if path else "")).translate(signs)

    return _URL.sub(read_url, _EMAIL.sub(lambda email: email[0].translate(signs), text))
