"""Columns."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from quickturn.runtime.errors import InputError
from quickturn.text.languages import CHINESE, CODES, TRADITIONAL, canonical, language_name
from quickturn.translation.memory.entries import Entry, EntryCollector, closest, fold

_LONGEST = 60
_ROLES = {
    "source_lang": "source-lang source-language src-lang 源语言 源語言",
    "target_lang": "target-lang target-language tgt-lang 目标语言 目標語言",
    "source": "source src original term 原文 源文 术语 術語",
    "target": "target tgt translation 译文 譯文 翻译 翻譯",
}
# Each language's own name and its Chinese names, besides the English one.
_OTHER_NAMES = {
    "en": "英文 英语 英語",
    "zh-Hans": "chinese mandarin cn 中文 汉语 漢語 简体中文 簡體中文 简体",
    "zh-Hant": "繁体中文 繁體中文 繁体 繁體",
    "ar": "العربية 阿拉伯文 阿拉伯语",
    "de": "deutsch 德文 德语",
    "es": "español 西班牙文 西班牙语",
    "fr": "français 法文 法语",
    "id": "印尼文 印尼语",
    "it": "italiano 意大利文 意大利语",
    "ja": "jp 日本語 日文 日语",
    "ko": "한국어 韩文 韩语",
    "nl": "nederlands 荷兰文 荷兰语",
    "pl": "polski 波兰文 波兰语",
    "pt": "português 葡萄牙文 葡萄牙语",
    "ru": "русский 俄文 俄语",
    "th": "ไทย 泰文 泰语",
    "tr": "türkçe 土耳其文 土耳其语",
    "vi": "越南文 越南语",
}
_ROLE_OF = {word: role for role, words in _ROLES.items() for word in words.split()}
_CODE_OF = {language_name(code).casefold(): code for code in CODES} | {
    word: code for code, words in _OTHER_NAMES.items() for word in words.split()
}
_FILLERS = {"text", "name", "simplified", "traditional"}


class Heading(NamedTuple):
    role: str | None = None
    language: str | None = None
    doubtful: bool = False


def heading(cell: str) -> Heading:
    if len(cell) > _LONGEST:
        return Heading()
    cell = fold(cell).casefold().strip(":*")
    cell = re.sub("(?<=[文语語])(?:名称|名稱|品名|名)$", "", cell)  # "英文名称" is "English name"
    if role := _ROLE_OF.get(re.sub("[ _]", "-", cell)):
        return Heading(role)
    if language := _language(cell):
        return Heading(None, language, doubtful=cell in ("id", "no"))
    outside, _, bracketed = cell.removesuffix(")").partition("(")
    words = [word for word in re.split("[ _:,]+", outside) if word and word not in _FILLERS]
    roles = [_ROLE_OF[word] for word in words if word in _ROLE_OF]
    rest = " ".join(word for word in words if word not in _ROLE_OF)
    language = _language(rest or bracketed)
    if rest and not language:
        return Heading()
    if language in CHINESE and re.search(r"traditional|taiwan|hong kong|\b(tw|hk)\b|繁", cell):
        language = TRADITIONAL
    # "Target term" is the target, and "English term" may be either side.
    role = "target" if "target" in roles else "source" if roles else None
    return Heading(None if language and "term" in words else role, language)


def language_of(cell: str) -> str | None:
    return heading(cell).language


def _language(words: str) -> str | None:
    # Narrower than `canonical`, to which "de-luxe" is German.
    if re.fullmatch(r"[a-z]{2,3}([-_ ](han[st]|latn|cyrl))?([-_ ]([a-z]{2}|\d{3}))?", words):
        with suppress(InputError):
            return canonical(words.replace(" ", "-"))
    return _CODE_OF.get(words)


HEADER_ROWS = 10  # the header is among this many rows that are not empty

_PAIR_ROLES = ("source_lang", "target_lang")


class NotText(str):
    """Stands for a cell whose text cannot be known. It says what the cell is instead."""


class Row(NamedTuple):
    number: int
    cells: list[str]


class Column(NamedTuple):
    position: int
    language: str | int  # a code, or the position of the column that holds each row's code


class Header(NamedTuple):
    row: Row
    headings: list[Heading]


def filled(rows: Iterable[Row]) -> Iterator[Row]:
    """Drops empty rows, and the empty cells at the end of the others."""
    for row in rows:
        while row.cells and not row.cells[-1].strip():
            row.cells.pop()
        if row.cells:
            yield row


def find_header(top: Sequence[Row], reading: EntryCollector) -> Header | None:
    """The first row that names two sides, unless data stands right above it: "it,es" is data."""
    # The codes that end DeepL's rows do not make them headers.
    width = 2 if all(len(row.cells) <= 2 or _is_pair(row.cells[2:]) for row in top) else None
    for above, row in zip([None, *top], top, strict=False):
        headings = [heading(cell) for cell in row.cells]
        if len({h for h in headings[:width] if h.language or h.role in ("source", "target")}) < 2:
            continue
        codes = [h.language for h in headings if h.language]
        as_asked = all(code and closest(codes, code) for code in (reading.source, reading.target))
        after_data = above and above.number == row.number - 1 and len(_used([above])) > 1
        if as_asked or not after_data or any(h.role for h in headings):
            return Header(row, headings)
    return None


def languages(header: Header | None, reading: EntryCollector) -> set[str]:
    named = [h.language for h in header.headings] if header else []
    return {code for code in (*named, reading.source, reading.target) if code}


def read_table(
    rows: Iterator[Row], reading: EntryCollector, unit: str, *, ragged: bool = False
) -> None:
    """`ragged` allows cells beyond the header, which in a text file mean a missing quote."""
    top = list(islice(rows, HEADER_ROWS))
    if header := find_header(top, reading):
        if titles := top.index(header.row):
            reading.skipped["above the header"] += titles
        try:
            source, target = _named_columns(header.headings, reading)
        except InputError as error:
            raise InputError(f"{unit} {header.row.number}: {error}") from None
        for row in chain(top[titles + 1 :], rows):
            if len(row.cells) > len(header.headings) and not ragged:
                raise _too_wide(unit, row, "the header")
            if row.cells != header.row.cells:  # files joined end to end repeat it
                _add(row, source, target, reading, unit)
    elif top:
        read_headless(chain(top, rows), reading, unit, first=min(_used(top)))
        reading.notes.append(
            f"There is no header, so {unit.lower()} {top[0].number} is the first entry."
        )


def read_headless(rows: Iterable[Row], reading: EntryCollector, unit: str, first: int = 0) -> None:
    """Two columns, or DeepL's four, whose last two are the row's languages."""
    for row in rows:
        extra = row.cells[first + 2 :]
        if _is_pair(extra):
            source, target = Column(first, first + 2), Column(first + 1, first + 3)
        elif not (reading.source and reading.target):
            raise InputError(
                "No header names the languages. Add a first row such as 'en,zh', "
                "or pass --from and --to."
            )
        elif extra:
            raise _too_wide(unit, row, "a source and a translation")
        else:
            source, target = Column(first, reading.source), Column(first + 1, reading.target)
        _add(row, source, target, reading, unit)


def table(entries: Sequence[Entry]) -> list[Sequence[str]]:
    pairs = {entry.pair for entry in entries}
    if len(pairs) == 1:
        return [pairs.pop(), *(entry[2:] for entry in entries)]
    return [("source", "target", *_PAIR_ROLES), *((*entry[2:], *entry.pair) for entry in entries)]


def _named_columns(headings: list[Heading], reading: EntryCollector) -> tuple[Column, Column]:
    roles = [h.role for h in headings]
    if {"source", "target", *_PAIR_ROLES} <= set(roles):
        return (
            Column(roles.index("source"), roles.index("source_lang")),
            Column(roles.index("target"), roles.index("target_lang")),
        )
    free = {position: h for position, h in enumerate(headings) if h.language or h.role}
    asked = {"source": reading.source, "target": reading.target}
    chosen: dict[str, Column] = {}
    for side, code in asked.items():
        found = code and closest([h.language for h in free.values() if h.language], code)
        places = [p for p, h in free.items() if found and h.language == found] or [
            p for p, h in free.items() if h.role == side and not (code and h.language)
        ]
        if len(places) > 1:
            raise InputError(f"More than one column could be the {side}. Rename all but one.")
        if places:
            if not (language := free.pop(places[0]).language or code):
                raise InputError("The header does not name the languages. Pass --from and --to.")
            chosen[side] = Column(places[0], language)
    rest = [Column(p, h.language) for p, h in free.items() if h.language]
    missing = [side for side in asked if side not in chosen]
    if len(rest) > len(missing):  # "ID" and "No." are rarely Indonesian and Norwegian
        rest = [column for column in rest if not headings[column.position].doubtful]
    names = ", ".join(h.language for h in headings if h.language) or "no language"
    if absent := [code for side in missing if (code := asked[side])]:
        raise InputError(f"The header names {names}, but not {' or '.join(absent)}.")
    if missing and len(rest) != len(missing):
        raise InputError(f"The header names {names}. Choose two with --from and --to.")
    chosen |= zip(missing, rest, strict=False)
    return chosen["source"], chosen["target"]


def _add(row: Row, source: Column, target: Column, reading: EntryCollector, unit: str) -> None:
    place = f"{unit} {row.number}"

    def cell(position: int) -> str:
        value = row.cells[position] if position < len(row.cells) else ""
        if isinstance(value, NotText):
            raise InputError(f"{place}: A cell is {value}. Format it as text and type its value.")
        return value

    def code(column: Column) -> str:
        if isinstance(column.language, str):
            return column.language
        return language_of(cell(column.language)) or cell(column.language)

    entry = Entry(code(source), code(target), cell(source.position), cell(target.position))
    reading.add(place, entry)


def _is_pair(cells: Sequence[str]) -> bool:
    return len(cells) == 2 and all(map(language_of, cells))


def _used(rows: Iterable[Row]) -> set[int]:
    return {position for row in rows for position, cell in enumerate(row.cells) if cell.strip()}


def _too_wide(unit: str, row: Row, expected: str) -> InputError:
    return InputError(
        f"{unit} {row.number}: There are {len(row.cells)} cells, more than {expected}. Put text "
        "that holds the separator in quotes, or name every column in a header."
    )
