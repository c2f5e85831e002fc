"""Reads entries from a table, whatever file it came from, by finding its header and its columns."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from quickturn.runtime.errors import InputError
from quickturn.text.languages import (
    CHINESE,
    CODES,
    TRADITIONAL,
    canonical,
    language_name,
    region_of,
    regional,
    with_region,
)
from quickturn.translation.memory.entries import (
    Entry,
    EntryCollector,
    closest_code,
    distance,
    fold,
    is_wanted,
)

HEADER_ROWS = 10  # the header is among this many rows that are not empty
_MAX_HEADING_CHARACTERS = 60

_PAIR_ROLES = ("source_lang", "target_lang")  # of the columns that hold each row's languages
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
_REGION_NAMES = {
    "BR": "br, brazil, brazilian, brasil",
    "PT": "portugal",
    "TW": "tw, taiwan, 台湾, 台灣",
    "HK": "hk, hong kong, 香港",
}
_REGION_OF = {name: code for code, names in _REGION_NAMES.items() for name in names.split(", ")}
_FILLERS = {"text", "name", "simplified", "traditional"}


class NotText(str):
    """Stands for a cell whose text cannot be known. It says what the cell is instead."""


class TableRow(NamedTuple):
    """A row's cells, with its number in the file for error messages."""

    number: int
    cells: list[str]


class ColumnHeading(NamedTuple):
    """What a header cell says of its column."""

    role: str | None = None  # a key of `_ROLES`
    language: str | None = None
    doubtful: bool = False  # "ID" and "No." are rarely Indonesian and Norwegian


class TableHeader(NamedTuple):
    """The header row, and what each of its cells says."""

    row: TableRow
    headings: list[ColumnHeading]


class _Column(NamedTuple):
    position: int
    language: str | int  # a code, or the position of the column that holds each row's code


def read_table(
    rows: Iterator[TableRow], collector: EntryCollector, unit: str, *, ragged: bool = False
) -> None:
    """Give the table's entries to the collector. Messages call a row a `unit`: "Line" or "Row".

    `ragged` allows cells beyond the header, which in a text file mean a missing quote.
    """
    top = list(islice(rows, HEADER_ROWS))
    if not top:
        return
    header = find_header(top, collector)
    if not header:
        first = min(position for row in top for position in _filled_positions(row))
        read_headless(chain(top, rows), collector, unit, first)
        collector.notes.append(
            f"There is no header, so {unit.lower()} {top[0].number} is the first entry."
        )
        return

    title_rows = top.index(header.row)
    if title_rows:
        collector.skipped["above the header"] += title_rows
    try:
        source, target = _choose_columns(header.headings, collector)
    except InputError as error:
        raise InputError(f"{unit} {header.row.number}: {error}") from None
    for row in chain(top[title_rows + 1 :], rows):
        if len(row.cells) > len(header.headings) and not ragged:
            raise _too_wide(unit, row, "the header")
        if row.cells != header.row.cells:  # files joined end to end repeat it
            _add_row(row, source, target, collector, unit)


def read_headless(
    rows: Iterable[TableRow], collector: EntryCollector, unit: str, first: int = 0
) -> None:
    """Read two columns from `first` on, or DeepL's four, whose last two are the row's languages."""
    for row in rows:
        extra = row.cells[first + 2 :]
        if _is_language_pair(extra):
            source = _Column(first, first + 2)
            target = _Column(first + 1, first + 3)
        elif not (collector.source and collector.target):
            raise InputError(
                "No header names the languages. Add a first row such as 'en,zh', "
                "or pass --from and --to."
            )
        elif extra:
            raise _too_wide(unit, row, "a source and a translation")
        else:
            source = _Column(first, collector.source)
            target = _Column(first + 1, collector.target)
        _add_row(row, source, target, collector, unit)


def as_table(entries: Sequence[Entry]) -> list[Sequence[str]]:
    """Lay entries out under a header: in two columns for one pair, and otherwise in four."""
    pairs = {entry.pair for entry in entries}
    if len(pairs) == 1:
        return [pairs.pop(), *((entry.text, entry.translation) for entry in entries)]
    header = ("source", "target", *_PAIR_ROLES)
    return [header, *((entry.text, entry.translation, *entry.pair) for entry in entries)]


def non_empty(rows: Iterable[TableRow]) -> Iterator[TableRow]:
    """Drop empty rows, and the empty cells at the end of the others."""
    for row in rows:
        while row.cells and not row.cells[-1].strip():
            row.cells.pop()
        if row.cells:
            yield row


def find_header(top: Sequence[TableRow], collector: EntryCollector) -> TableHeader | None:
    """Return the first row that names two sides, unless data is right above it: "it,es" is data."""
    # The codes that end DeepL's rows do not make them headers.
    is_two_sided = all(len(row.cells) <= 2 or _is_language_pair(row.cells[2:]) for row in top)
    for above, row in zip([None, *top], top, strict=False):
        headings = [_parse_heading(cell) for cell in row.cells]
        counted = headings[:2] if is_two_sided else headings
        sides = {each for each in counted if each.language or each.role in ("source", "target")}
        if len(sides) < 2:
            continue
        codes = [heading.language for heading in headings if heading.language]
        asked = (collector.source, collector.target)
        names_both_asked = all(code and closest_code(codes, code) for code in asked)
        follows_data = (
            above and above.number == row.number - 1 and len(_filled_positions(above)) > 1
        )
        if names_both_asked or not follows_data or any(heading.role for heading in headings):
            return TableHeader(row, headings)
    return None


def _choose_columns(
    headings: list[ColumnHeading], collector: EntryCollector
) -> tuple[_Column, _Column]:
    """Return the source and the target column: by the languages asked for, by role, or by order."""
    roles = [heading.role for heading in headings]
    if {"source", "target", *_PAIR_ROLES} <= set(roles):
        return (
            _Column(roles.index("source"), roles.index("source_lang")),
            _Column(roles.index("target"), roles.index("target_lang")),
        )

    free = {position: each for position, each in enumerate(headings) if each.language or each.role}
    asked = {"source": collector.source, "target": collector.target}
    chosen: dict[str, _Column] = {}
    for side, code in asked.items():
        positions = _positions_for(side, code, free)
        if len(positions) > 1:
            raise InputError(f"More than one column could be the {side}. Rename all but one.")
        if positions:
            language = free.pop(positions[0]).language or code
            if not language:
                raise InputError("The header does not name the languages. Pass --from and --to.")
            chosen[side] = _Column(positions[0], language)

    missing = [side for side in asked if side not in chosen]
    rest = [_Column(position, each.language) for position, each in free.items() if each.language]
    if len(rest) > len(missing):
        rest = [column for column in rest if not headings[column.position].doubtful]
    names = ", ".join(each.language for each in headings if each.language) or "no language"
    if absent := " or ".join(filter(None, (asked[side] for side in missing))):
        raise InputError(f"The header names {names}, but not {absent}.")
    if missing and len(rest) != len(missing):
        raise InputError(f"The header names {names}. Choose two with --from and --to.")
    chosen.update(zip(missing, rest, strict=False))
    return chosen["source"], chosen["target"]


def _positions_for(side: str, code: str | None, free: dict[int, ColumnHeading]) -> list[int]:
    """Return the columns in the language that was asked for, or else those with the side's role."""
    if code:
        codes = [heading.language for heading in free.values() if heading.language]
        if found := closest_code(codes, code):
            return [
                position
                for position, (_, language, _) in free.items()
                if language
                and is_wanted(language, code)
                and distance(language, code) == distance(found, code)
            ]
    return [
        position
        for position, heading in free.items()
        if heading.role == side and not (code and heading.language)
    ]


def _add_row(
    row: TableRow, source: _Column, target: _Column, collector: EntryCollector, unit: str
) -> None:
    place = f"{unit} {row.number}"

    def cell(position: int) -> str:
        value = row.cells[position] if position < len(row.cells) else ""
        if isinstance(value, NotText):
            raise InputError(f"{place}: A cell is {value}. Format it as text and type its value.")
        return value

    def code(column: _Column) -> str:
        if isinstance(column.language, str):
            return column.language
        written = cell(column.language)
        return _parse_heading(written).language or written

    entry = Entry(code(source), code(target), cell(source.position), cell(target.position))
    collector.add(place, entry)


def _is_language_pair(cells: Sequence[str]) -> bool:
    return len(cells) == 2 and all(_parse_heading(cell).language for cell in cells)


def _filled_positions(row: TableRow) -> list[int]:
    return [position for position, cell in enumerate(row.cells) if cell.strip()]


def _too_wide(unit: str, row: TableRow, expected: str) -> InputError:
    return InputError(
        f"{unit} {row.number}: There are {len(row.cells)} cells, more than {expected}. Put text "
        "that holds the separator in quotes, or name every column in a header."
    )


def _parse_heading(cell: str) -> ColumnHeading:
    """Read a header cell such as "EN", "Chinese (Traditional)", "英文" or "Source text"."""
    if len(cell) > _MAX_HEADING_CHARACTERS:
        return ColumnHeading()
    cell = fold(cell).casefold().strip(":*")
    cell = re.sub("(?<=[文语語])(?:名称|名稱|品名|名)$", "", cell)  # "英文名称" is "English name"
    if role := _ROLE_OF.get(re.sub("[ _]", "-", cell)):
        return ColumnHeading(role)
    if language := _named_language(cell):
        return ColumnHeading(None, language, doubtful=cell in ("id", "no"))

    outside, _, bracketed = cell.removesuffix(")").partition("(")
    words = [word for word in re.split("[ _:,]+", outside) if word and word not in _FILLERS]
    rest = " ".join(word for word in words if word not in _ROLE_OF)
    language = _named_language(rest or bracketed)
    if rest and not language:
        return ColumnHeading()
    if language in CHINESE and re.search(r"traditional|taiwan|hong kong|\b(tw|hk)\b|繁", cell):
        language = TRADITIONAL
    if language and rest and (region := _named_region(bracketed, language)):
        language = with_region(canonical(language), region)
    # "Target term" is the target, and "English term" may be either side.
    roles = {_ROLE_OF[word] for word in words if word in _ROLE_OF}
    if not roles or (language and "term" in words):
        return ColumnHeading(None, language)
    return ColumnHeading("target" if "target" in roles else "source", language)


def _named_region(words: str, language: str) -> str:
    """Return the region in a heading's brackets: "pt-BR", "BR" or "Brazil"."""
    tag = _named_language(words)
    if tag and canonical(tag) == canonical(language) and region_of(tag):
        return region_of(tag)
    return _REGION_OF.get(words, "")


def _named_language(words: str) -> str | None:
    """Return the code of a language that is given by its tag or by its name."""
    # Narrower than `canonical`, to which "de-luxe" is German.
    if re.fullmatch(r"[a-z]{2,3}([-_ ](han[st]|latn|cyrl))?([-_ ]([a-z]{2}|\d{3}))?", words):
        with suppress(InputError):
            return regional(words.replace(" ", "-"))
    return _CODE_OF.get(words)
