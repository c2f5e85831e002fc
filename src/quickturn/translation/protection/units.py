"""Units of measure and of time, by their symbols and by their names in the main languages."""

import re
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from quickturn.text.languages import base_code


class Unit(NamedTuple):
    """A unit, and for a metric one its size in grams, metres or litres."""

    symbol: str  # reads the same in every language; empty for a unit that has none
    names: str  # a pattern, for English, Portuguese, Spanish, French, Italian, German and Dutch
    chinese: str
    size: Decimal | None = None


_METRE = "m[eè]t(?:er[sn]?|r[eoi]s?)"
_GRAM = "gra(?:m(?:s|as?|os?|m(?:es?|[oi])?)?)"
_LITRE = "lit(?:er[sn]?|r[eoi]s?)"
_KILO = "(?:k|qu|ch)il[oôó]"
JIN = Unit("jin", "jins?|catty|catties", "斤", Decimal(500))
POUND = Unit("lb", "lbs?|pounds?|libras?|livres?|libbr[ae]|pfund|pond", "英?磅|英[镑鎊]")
# Where one name starts another, the longer comes first.
_UNITS = (
    Unit("km/h", "km/h|kph", "公里/小[时時]"),
    Unit("km", f"kms?|{_KILO}{_METRE}", "公里|千米", Decimal(1000)),
    Unit("kg", f"kgs?|{_KILO}{_GRAM}|{_KILO}s?|chili", "公斤|千克", Decimal(1000)),
    Unit("mg", f"mg|mill?i{_GRAM}", "毫克", Decimal("0.001")),
    Unit("g", f"(?-i:g)|gr|{_GRAM}", "克(?!拉)", Decimal(1)),
    Unit("mm", f"mm|mill?[ií]{_METRE}", "毫米", Decimal("0.001")),
    Unit("cm", f"cm|[cz]ent[ií]{_METRE}", "厘米|公分|釐米", Decimal("0.01")),
    Unit("m", f"(?-i:m)|{_METRE}", "米|公尺", Decimal(1)),
    Unit("ml", f"ml|mill?i{_LITRE}", "毫升", Decimal("0.001")),
    Unit("L", f"l|{_LITRE}", "公?升", Decimal(1)),
    JIN,
    POUND,
    Unit("oz", "oz|ounces?|on[çz]as?|onces?|oncia|unzen?", "盎司"),
    Unit("mi", "mi|mph|miles?|milhas?|millas?|milles|migli[ao]|meilen?|mijl", "英里"),
    Unit("yd", "yds?|yards?|[jy]ardas?|iarde|verges?", "码|碼"),
    Unit("ft", "ft|feet|foot|pés?|pies?|pieds?|pied[ei]|fu(?:ß|ss)|voet", "英尺"),
    Unit("in", "inch(?:es)?|polegadas?|pol|pulgadas?|pouces?|pollic[ei]|zoll", "英?[寸吋]"),
    Unit("gal", "gal|gallon(?:s|en?|i)?|gal(?:ão|ões|ón|ones)", "加[仑侖]"),
    Unit("°F", "[°º] ?f|(?:(?:degrees?|graus|grados|degrés|gradi|grad) )?fahrenheit", "[华華]氏度"),
    Unit("°C", "[°º] ?c|(?:(?:degrees?|graus|grados|degrés|gradi|grad) )?celsius", "[摄攝]氏度"),
    Unit("", "minut(?:es?|os?|en|i)|minuut|mins?", "分[钟鐘]"),
    Unit("", "hours?|hrs?|horas?|heures?|or[ae](?= |$)|stunden?|uur", "[个個]?小[时時]"),
    Unit("", "days?|d[ií]as?|jours?|giorn[oi]|tag(?:en?)?|dag(?:en)?", "天"),
    Unit("", "weeks?|semanas?|semaines?|settiman[ae]|wochen?|weken", "[个個]?(?:星期|周|週)"),
    Unit("", "months?|m[eê]s(?:es|e|i)?|mois|monat(?:en?)?|maand(?:en)?", "[个個]月"),
    Unit("", "years?|a[nñ]os?|années?|ans|ann[oi]|jahr(?:en?)?|jaar", "年"),
)
_LANGUAGES = ("de", "en", "es", "fr", "it", "nl", "pt", "zh")


def knows_units(language: str) -> bool:
    """Whether the names of the language's units are known, and not only their symbols."""
    return base_code(language) in _LANGUAGES


def _pattern(unit: Unit) -> str:
    return rf"(?:{unit.names})(?![a-zà-ÿ'’])|{unit.chinese}"


@cache
def _any_unit() -> re.Pattern[str]:
    units = "|".join(f"({_pattern(unit)})" for unit in _UNITS)
    return re.compile(rf"[ \u00a0-]?(?:{units})", re.IGNORECASE)


def unit_after(text: str, position: int) -> tuple[Unit, int] | None:
    """Return the unit that follows a number, and where it ends."""
    found = _any_unit().match(text, position)
    return (_UNITS[found.lastindex - 1], found.end()) if found and found.lastindex else None


def names_unit(text: str, unit: Unit) -> bool:
    """Whether the text has the unit anywhere."""
    return bool(
        re.search(rf"(?<![a-zà-ÿ])(?:{_pattern(unit)})|{unit.chinese}", text, re.IGNORECASE)
    )
