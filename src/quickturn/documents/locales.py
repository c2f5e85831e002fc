"""Languages as files name them: in their paths, keys and headers."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath

from quickturn.runtime.errors import InputError
from quickturn.text.languages import canonical
from quickturn.translation.messages import Options


def known_code(tag: str) -> str | None:
    """Return the canonical code of a word that is a language's tag, or else None."""
    with suppress(InputError):
        return canonical(tag)
    return None


def locale_tag(options: Options) -> str:
    """Return a canonical target as locale files spell it: pt-BR, zh-Hant, or else zh-TW."""
    if not options.region:
        return options.target
    return f"{options.target.partition('-')[0]}-{options.region}"


def name_labels(targets: Sequence[Options]) -> list[str]:
    """Return each canonical target as its file's name has it: with its region only if need be."""
    codes = [options.target for options in targets]
    return [locale_tag(each) if codes.count(each.target) > 1 else each.target for each in targets]


def languages_in(path: PurePath) -> set[str]:
    """Return the languages that a path names, as pt.json, shop.pt-BR.yml and pt/shop.json do."""
    words = [*path.stem.split("."), *path.stem.split("_")[-1:], path.parent.name]
    return set(filter(None, map(known_code, words)))
