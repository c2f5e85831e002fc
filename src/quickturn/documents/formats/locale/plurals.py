"""A language's plural forms, from the Unicode CLDR."""

from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache

from babel import Locale, UnknownLocaleError
from babel.messages.plurals import get_plural

CATEGORIES = ("zero", "one", "two", "few", "many", "other")
# Every form that everyday numbers take turns up among these. French also has one for millions.
EVERYDAY_COUNTS = range(202)


@lru_cache(maxsize=64)
def plural_categories(tag: str) -> tuple[str, ...]:
    """Return the categories of a language's everyday numbers, such as `one`, `few` and `many`."""
    used = {_locale(tag).plural_form(count) for count in EVERYDAY_COUNTS}
    return tuple(category for category in CATEGORIES if category in used)


def missing_categories(tag: str, present: Collection[str]) -> list[str]:
    """Return the categories that a message lacks. One that does without `one` means to."""
    return [name for name in plural_categories(tag) if name != "one" and name not in present]


def gettext_plural_forms(tag: str) -> str:
    """Return the value of a PO file's `Plural-Forms` header."""
    return get_plural(_locale(tag)).plural_forms


def _locale(tag: str) -> Locale:
    for known in (tag, tag.partition("-")[0]):
        with suppress(UnknownLocaleError, ValueError):
            return Locale.parse(known, sep="-")
    return Locale("en")
