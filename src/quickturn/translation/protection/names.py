"""Finds what a model would translate and must not: people, streets, codes and versions."""

import json
import re
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path

from quickturn.text.frequencies import word_frequencies
from quickturn.text.languages import base_code, scripts_of
from quickturn.translation.protection.numbers import CURRENCY_CODES, find_numbers
from quickturn.translation.protection.spans import ProtectedSpan, is_in_capitals
from quickturn.translation.protection.units import unit_after

_CAPITALISED = r"[A-ZÀ-ÖØ-Þ][a-zß-öø-ÿ]+"
_PARTICLE = r"(?:(?:d[aeo]s?|del?|de l[ao]s?|du|della|di|v[ao]n) )"
_RUN = re.compile(rf"(?<![\w'’]){_CAPITALISED}(?: {_PARTICLE}?{_CAPITALISED})*+(?!\w)")
_RUN_WORD = re.compile(_CAPITALISED)
_LATER_CAPITAL = re.compile(r" [A-ZÀ-ÖØ-Þ]")
_INTRODUCTION = re.compile(
    r"\b(?:my name is|my name['’]s|meu nome [ée]|me chamo|me llamo|mi nombre es|je m['’]appelle"
    r"|mi chiamo|ich hei(?:ß|ss)e|mein name ist) $",
    re.IGNORECASE,
)
_ADDRESSED = re.compile(
    r"\b(?:mrs?|ms|miss|dra?|sra?|srta|dona|senhora?|señora?|herrn?|frau|mme|madame|monsieur"
    r"|hi|hello|hey|dear|thanks|thank you|oi|olá|obrigad[oa]|bom dia|boa tarde|boa noite|hola"
    r"|gracias|bonjour|merci|hallo|danke|ciao|grazie)[.,]? $",
    re.IGNORECASE,
)
_SPEAKER = re.compile(
    r"\b(?:this is|i['’]m|i am|sou [ao]|aqui é [ao]|soy|je suis|hier ist) $", re.IGNORECASE
)
_LONGEST_CUE = 16
# In the lists of names, but far more often a rank, or the colour of a product such as "Rose Gold".
_NO_GIVEN_NAMES = frozenset(
    "King Queen Prince Princess Duke Earl Major Santa Santo São Will".split()
)
_COLOURS = frozenset("Black Blue Brown Gold Gray Green Grey Rose Silver White".split())
# These decline names, so that a faithful translation does not copy them.
_DECLINING = "az bs cs et eu fi hr hu is lt lv pl sk sl sq tr".split()
_LOCALES = {"pt": ("pt", "pt-br"), "es": ("es", "es-mx"), "nb": ("no",)}

_STREET = re.compile(
    rf"""\b(?: (?:Rua|R\.|Av\.|Avenida|Travessa|Alameda|Praça|Rodovia|Estrada|Calle|Paseo|Viale
                 |Piazza|[Rr]ue|Impasse)
               \ {_PARTICLE.replace(" ", "[ ]")}?{_CAPITALISED}
               (?:\ {_PARTICLE.replace(" ", "[ ]")}?{_CAPITALISED})*+
    | \d{{1,5}}\ (?:{_CAPITALISED}\ ){{1,3}}
      (?:Street|St|Avenue|Ave|Road|Rd|Lane|Ln|Drive|Boulevard|Blvd|Way|Court|Place|Terrace)
    | {_CAPITALISED}(?:straße|strasse|weg|platz|allee|gasse|\ Straße)(?=\ \d) )(?!\w)""",
    re.VERBOSE,
)

_CAPITALS = r"[A-ZÀ-ÖØ-Þ]{2,}+(?![a-zß-ÿ0-9'’-])"
_IN_CAPITALS = re.compile(rf"(?<![A-Za-zÀ-ÿ0-9'’-]){_CAPITALS}")
_TWO_CAPITALS = re.compile("[A-ZÀ-ÖØ-Þ]{2}")
_CODE = r"(?:code|coupon|voucher|c[oó]digo|cupom|cupão|cupón|codice|gutschein(?:code)?|promo)"
_COUPON = re.compile(rf"(?i:\b{_CODE}(?: is| é)?:? [\"“']?|[码碼券][:：是]? ?)({_CAPITALS})")
# In a sentence that is all capitals, only the verb or a colon tells a coupon from the next word.
_SHOUTED_COUPON = re.compile(
    rf"(?i:\b(?:(?:use|usa|enter|apply|with|com|con|mit|avec|utilisez?)(?: \w{{1,3}})?"
    rf"(?: {_CODE}){{1,2}}|{_CODE}:)) ({_CAPITALS})"
)
_REPLY = re.compile(
    r"(?i:\b(?:reply|text|type|respond[ae]|digite|envi[ae]|envía|escriba|répondez|tapez|envoyez"
    r"|antworten?(?: sie)?|rispondi)(?: (?:with|com|con|mit|par))? |回复 ?)[\"“']?(?=[A-ZÀ-Þ]{2})"
)
_CARRIER_KEYWORDS = frozenset("STOP START HELP YES NO CANCEL END QUIT SAIR PARAR SIM".split())
_SKU = re.compile(r"(?<![A-Za-z0-9-])[A-Z]{2,}+(?:-[A-Z]++)++(?![A-Za-zÀ-ÿ0-9])")
_DOTTED = re.compile(r" (\d{1,3}\.\d{1,2})(?![\w%]|[.,]\d)")
_PRODUCT = re.compile(rf"(?<!\S)(?!(?i:{CURRENCY_CODES})$)[a-z]*[A-Z][\w-]+$")
_FUNCTION_WORD_FROM = 500  # uses per million words


def find_names(text: str, pair: tuple[str, str]) -> list[ProtectedSpan]:
    """Return the people, streets and codes in a text whose other spans are blanked, in order."""
    source = base_code(pair[0])
    places: list[tuple[int, int, str]] = []
    if _TWO_CAPITALS.search(text):
        places += ((start, end, "keyword") for start, end in _codes(text, source))
    places += ((start, end, "id") for start, end in _versions(text, source))
    if _LATER_CAPITAL.search(text):
        places += ((*street.span(), "proper") for street in _STREET.finditer(text))
        is_copied = not any(map(scripts_of, pair)) and base_code(pair[1]) not in _DECLINING
        if is_copied:
            places += ((start, end, "proper") for start, end in _people(text, source))
    spans: list[ProtectedSpan] = []
    for start, end, kind in sorted(places, key=lambda place: (place[0], -place[1])):
        if not spans or spans[-1].end <= start:
            spans.append(ProtectedSpan(start, end, kind, text[start:end]))
    return spans


def _codes(text: str, language: str) -> Iterator[tuple[int, int]]:
    """Yield the place of each coupon, keyword to reply with, and stock number made of words."""
    is_shouted = is_in_capitals(text)
    for coupon in (_SHOUTED_COUPON if is_shouted else _COUPON).finditer(text):
        if word_frequencies(language).get(coupon[1].lower(), 0) < _FUNCTION_WORD_FROM:
            yield coupon.span(1)
    if reply := _REPLY.search(text):
        keywords = list(_IN_CAPITALS.finditer(text, reply.end()))
        if is_shouted:
            keywords = [word for word in keywords[:1] if word[0] in _CARRIER_KEYWORDS]
        yield from (word.span() for word in keywords if word[0] != "ASAP")
    for sku in _SKU.finditer(text):
        *first, _ = sku[0].split("-")
        # "SEGUNDA-FEIRA" and "UP-TO-DATE" are words, and so is "CHECK-IN" anywhere.
        if len(first) > 1 and min(map(len, first)) > 2:
            yield sku.span()


def _versions(text: str, language: str) -> Iterator[tuple[int, int]]:
    """Yield the place of each number that follows a product's name, as in "Bluetooth 5.0"."""
    for dotted in _DOTTED.finditer(text):
        name = _PRODUCT.search(text, max(dotted.start() - _LONGEST_CUE, 0), dotted.start())
        if not name or unit_after(text, dotted.end()):
            continue
        is_ordinary = not name.start() and name[0].lower() in word_frequencies(language)
        number = find_numbers(text[dotted.start() : dotted.end() + _LONGEST_CUE], language)[0]
        if not is_ordinary and number.text == dotted[1]:  # with no "million" or "pm"
            yield dotted.span(1)


def _people(text: str, language: str) -> Iterator[tuple[int, int]]:
    """Yield the place of each full name, and of each single name that is greeted or has a title."""
    given_names, surnames = known_names(language)

    def may_be_name(word: str) -> bool:
        """Whether it may stand inside a name. The middle of "Long Sleeve Cotton" may not."""
        is_known = word in given_names or word in surnames
        return is_known or word.lower() not in word_frequencies(language)

    for run in _RUN.finditer(text):
        if _is_after(_INTRODUCTION, text, run.start()):
            yield run.span()
            continue
        words = list(_RUN_WORD.finditer(text, *run.span()))
        for index, word in enumerate(words):
            is_given = word[0] in given_names
            if not is_given and word[0] not in surnames:
                continue
            rest = takewhile(lambda each: may_be_name(each[0]), words[index + 1 :])
            known = [each for each in rest if each[0] in surnames]
            is_addressed = _is_after(_ADDRESSED, text, word.start())
            is_addressed |= is_given and _is_after(_SPEAKER, text, word.start())
            is_colour = language == "en" and known and known[-1][0] in _COLOURS
            if is_addressed or (is_given and known and not is_colour):
                yield word.start(), (known[-1] if known else word).end()
                break


def _is_after(cue: re.Pattern[str], text: str, position: int) -> bool:
    return bool(cue.search(text, max(position - _LONGEST_CUE, 0), position))


@cache
def known_names(language: str) -> tuple[frozenset[str], frozenset[str]]:
    """Return the given names and the surnames of a language, from mimesis's lists.

    The files are read directly, because its generators, which take long to import, only sample.
    """
    package = find_spec("mimesis")
    assert package and package.origin
    given: set[str] = set()
    surnames: set[str] = set()
    for locale in _LOCALES.get(language, (language,)):
        path = Path(package.origin).with_name("datasets") / locale / "person.json"
        if path.exists():
            lists = json.loads(path.read_bytes())
            given.update(_of_any_gender(lists.get("names", [])))
            surnames.update(_of_any_gender(lists.get("surnames", [])))
    return frozenset(given - _NO_GIVEN_NAMES), frozenset(surnames)


def _of_any_gender(names: list[str] | dict[str, list[str]]) -> list[str]:
    return [name for some in names.values() for name in some] if isinstance(names, dict) else names
