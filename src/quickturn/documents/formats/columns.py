"""Decides which cells of a CSV file or a sheet are translated, so that a catalogue still imports.

A table is one of three kinds. An ordinary one has no key column, and loses only its columns of
codes and links. A keyed one, such as a price list with SKUs, also keeps its header and its flags.
An export is a keyed table that a program wrote, where a short value is likely to name a setting, a
category or an option of that program, so only its columns of prose are translated.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import islice
from statistics import mean

import regex

from quickturn.documents.formats.html import is_html
from quickturn.documents.review import Review
from quickturn.runtime.errors import InputError
from quickturn.text.scripts import UNSPACED_SCRIPTS
from quickturn.text.sentences import has_letters

TableRows = Mapping[int, Mapping[int, str]]  # the filled cells, by row and column from 0, in order

HEADER_ROWS = 20  # among which the header is looked for
MAX_HEADER_CHARACTERS = 200
SAMPLED_CELLS = 500  # of a column
SAMPLED_CHARACTERS = 500  # of a cell
MOST = 0.6  # of a column's cells
SENTENCE_WORDS = 6
EXPORT_COLUMNS = 12  # nobody types a table this wide
EXPORT_MACHINE_COLUMNS = 3


def _words(spaced: str, unspaced: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{spaced.replace(' ', '|')})s?\b|{unspaced.replace(' ', '|')}")


# What a header says of its column. The values alone cannot tell `Default Title` from a title.
_KEY_HEADER = _words(
    "id identifier identification uuid guid sku handle slug key code barcode ean upc gtin isbn "
    "asin mpn ref reference "
    "c[oó]digo refer[eê]ncia r[eé]f[eé]rence artikelnummer",
    "编号 編號 编码 編碼 货号 貨號 条码 條碼 代码 代碼",
)
_NAME_HEADER = _words(
    "vendor brand manufacturer supplier parent url link locale currency option field "
    "marca marke marque",
    "品牌 供应商 供應商 链接 連結",
)
_SETTING_HEADER = _words(
    "type status state policy visibility tax class unit attribute category categorie tag group "
    "collection file template layout service shipping availability condition gender "
    "tipo categoria atributo imposto",
    "类型 類型 状态 狀態 分类 分類 类目 標籤 标签 属性 屬性",
)
_TITLE_HEADER = _words(
    "name title label text keyword nome nombre nom t[ií]tulo titre titel",
    "名称 名稱 品名 标题 標題",
)
_PROSE_HEADER = _words(
    "description desc body caption alt note comment summary message bullet content feature "
    "instruction ingredient "
    "descri[cç][aã]o descripci[oó]n descrizione beschreibung",
    "描述 说明 說明 详情 詳情 简介 簡介 备注 備註 卖点",
)
_HEADER_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[\W_\d]+|(?<=[^\0-\u024f])(?=[A-Za-z])")

_LINK = r"(?:[a-z]+://|www\.|/)\S+|\S+@\S+\.\w+|\S+\.[a-z][a-z0-9]{1,4}"
_CODE = (
    r"(?!\d+(?:[.,x]\d+)*[A-Za-z]{1,6}(?![\w-]))(?=[!-~]*\d)[!-~]+|[!-~]*_[!-~]*"
    r"|[a-z]+(?:-[a-z]+)+|[A-Z]+(?:-[A-Z]+)+|[a-z]+(?:[A-Z][a-z]+)+"
)
_IS_CODE = re.compile(rf"(?!(?:{_LINK})\Z)(?:{_CODE})")
_IS_MACHINE_VALUE = re.compile(rf"{_LINK}|{_CODE}|(?i:true|false|null)")
# JSON, what PHP serialises, and pairs such as color:black
_IS_DATA = re.compile(r'[{\[]\s*["{\[].*|[aO]:\d+:[{"].*|[a-z_]+[=:]\S.*', re.DOTALL)
_IS_DATE = re.compile(r"\d+[-/.]\w+[-/.]\d+(?:T\S+)?")
_IS_FLAG = re.compile(r"(?i)yes|no|y|n|on|off|enabled|disabled|是|否")
_IS_LABEL = re.compile(r"[A-Z][a-z][^\d_]*")
_IS_ENUM = re.compile(r"[a-z]+(?: [a-z]+){0,2}|[A-Z]+")
_IS_AMOUNT = re.compile(r"[\d.,]+ ?[A-Z]{3}|[A-Z]{3} ?[\d.,]+")  # as product feeds write a price
_IS_HANDLE = re.compile(r"[a-z\d]+(?:[-_][a-z\d]+){2,}")
_LIST_SEPARATOR = re.compile(r"\s*[,;|>\r\n]\s*")
_WORD = regex.compile(rf"(?V1)[{UNSPACED_SCRIPTS}]{{1,2}}|[\p{{L}}\p{{M}}'--[{UNSPACED_SCRIPTS}]]+")


def column_letters(index: int) -> str:
    """Return a spreadsheet's name for a column, from 0: A, B, and after Z, AA."""
    rest, last = divmod(index, 26)
    return (column_letters(rest - 1) if rest else "") + chr(ord("A") + last)


@lru_cache(maxsize=1024)
def column_index(letters: str) -> int:
    """Return the index, from 0, of the column with these capital letters."""
    before = column_index(letters[:-1]) + 1 if len(letters) > 1 else 0
    return before * 26 + ord(letters[-1]) - ord("A")


def cell_address(row: int, column: int) -> str:
    """Return a spreadsheet's name for a cell, such as C7."""
    return f"{column_letters(column)}{row + 1}"


def is_machine_value(text: str) -> bool:
    """Whether a cell holds only codes, links or file names, or structured data."""
    text = text.strip()[:SAMPLED_CHARACTERS]
    items = [item for item in _LIST_SEPARATOR.split(text) if item]
    return bool(_IS_DATA.fullmatch(text)) or all(map(_IS_MACHINE_VALUE.fullmatch, items))


def _header_words(header: str) -> str:
    return _HEADER_WORD_BREAK.sub(" ", header[:MAX_HEADER_CHARACTERS]).lower()


class _Column:
    """A column's header, and a sample of its cells that have letters."""

    def __init__(self, index: int, header: str, cells: Sequence[str]) -> None:
        self.letters = column_letters(index)
        self.name = " ".join(header.split()) or self.letters
        self._header = _header_words(header)
        worded = [cell for cell in cells if has_letters(cell)]
        step = len(worded) // SAMPLED_CELLS + 1
        self._sample = [cell.strip()[:SAMPLED_CHARACTERS] for cell in worded[::step]]
        self.has_words = bool(worded)
        self._is_numeric = len(worded) < (1 - MOST) * len(cells)

    def _says(self, words: re.Pattern[str]) -> bool:
        return bool(words.search(self._header))

    def _mostly(self, pattern: re.Pattern[str]) -> bool:
        matches = sum(bool(pattern.fullmatch(cell)) for cell in self._sample)
        return self.has_words and matches >= MOST * len(self._sample)

    @cached_property
    def has_machine_values(self) -> bool:
        matches = sum(map(is_machine_value, self._sample))
        return self.has_words and matches >= MOST * len(self._sample)

    @cached_property
    def _words_per_item(self) -> float:
        """The mean length of a cell, or where cells are lists, of their longest items."""
        lengths = (
            max(len(_WORD.findall(item)) for item in _LIST_SEPARATOR.split(cell))
            for cell in self._sample
        )
        return mean(lengths) if self.has_words else 0

    @property
    def _has_sentences(self) -> bool:
        if self.has_machine_values:
            return False
        return self._words_per_item >= SENTENCE_WORDS or any(map(is_html, self._sample))

    @cached_property
    def is_named_as_key(self) -> bool:
        is_described = self._says(_PROSE_HEADER) or self._has_sentences
        # "Key features" is prose, and "Variant SKU" or "ID of parent" are not.
        is_adjective = bool(re.match(r"\s*(?:key|handle) \w", self._header))
        # In a form, "Customer ID" is only the first of the labels.
        is_label = len(self._header.split()) > 1 and self._mostly(_IS_LABEL)
        return self._says(_KEY_HEADER) and not (is_described or is_adjective or is_label)

    @property
    def is_key(self) -> bool:
        """Whether it identifies rows. Codes do so only under a header, and dates never."""
        has_codes = self._mostly(_IS_CODE) and not self._mostly(_IS_DATE)
        return self.is_named_as_key or (has_codes and bool(self._header.strip()))

    @cached_property
    def is_for_programs(self) -> bool:
        """Whether a keyed table's reader would look for its values by their spelling."""
        if self.is_named_as_key or self._mostly(_IS_FLAG) or self._mostly(_IS_AMOUNT):
            return True
        is_option = "option" in self._header.split()  # whatever else its header says
        if self._has_sentences or (self._says(_PROSE_HEADER) and not is_option):
            return False
        return self._says(_NAME_HEADER) or (self._says(_SETTING_HEADER) and self._mostly(_IS_ENUM))

    @property
    def is_prose(self) -> bool:
        """Whether, in an export, it holds words for shoppers."""
        if self.is_for_programs or not self.has_words:
            return False
        if self._says(_PROSE_HEADER):
            return not self.has_machine_values or self._mostly(_IS_CODE)
        if self.has_machine_values or self._says(_SETTING_HEADER):
            return self._has_sentences and not self._mostly(re.compile(r"[^>]+>[^<]+"))
        if self._says(_TITLE_HEADER) or self._has_sentences:
            return True
        # Titles under a header that is not known: phrases, and each row has its own.
        is_varied = len(set(self._sample)) >= MOST * len(self._sample)
        is_list = self._mostly(re.compile(r"(?s).*[,;|>\n].*"))
        return is_varied and not (is_list or self._is_numeric) and self._words_per_item >= 2


class TablePlan:
    """Which cells of one table are translated."""

    def __init__(self, rows: TableRows, chosen: Sequence[str], kept: Sequence[str]) -> None:
        """`chosen` names the only columns to translate, if any, and `kept` some to leave alone."""
        self._rows = rows
        self._header_rows = _find_header_rows(rows)
        self._first_record = self._header_rows[-1] + 1 if self._header_rows else 0
        header = rows[self._header_rows[-1]] if self._header_rows else {}
        cells = defaultdict[int, list[str]](list, {index: [] for index in header})
        for number, row in rows.items():
            if number >= self._first_record and not self._is_note(number):
                for index, text in row.items():
                    cells[index].append(text)
        self._columns = {
            index: _Column(index, header.get(index, ""), cells[index]) for index in sorted(cells)
        }
        self.is_keyed = any(column.is_key for column in self._columns.values())
        self._is_export = self.is_keyed and self._was_written_by_a_program(header)
        self.unknown_names: set[str] = set()
        self._is_restricted = bool(chosen)
        self._chosen = self._named(chosen)
        self._kept = self._named(kept)
        self._translated = {index for index in self._columns if self._is_translated(index)}

    def _was_written_by_a_program(self, header: Mapping[int, str]) -> bool:
        columns = self._columns.values()
        machine = sum(column.has_machine_values or column.is_for_programs for column in columns)
        has_field_names = any("_" in name for name in header.values())
        return has_field_names or len(columns) >= EXPORT_COLUMNS or machine > EXPORT_MACHINE_COLUMNS

    def _named(self, names: Iterable[str]) -> set[int]:
        """Return the columns with these headers or letters. A name may be a list with commas."""
        indexes = set()
        for listed in names:
            for name in [listed] if self._find(listed) else listed.split(","):
                found = self._find(name)
                indexes.update(found)
                if not found and name.strip():
                    self.unknown_names.add(name.strip())
        return indexes

    def _find(self, name: str) -> list[int]:
        wanted = " ".join(name.split()).casefold()
        columns = self._columns.items()
        by_header = [index for index, column in columns if column.name.casefold() == wanted]
        return by_header or [index for index, column in columns if column.letters.lower() == wanted]

    def _is_translated(self, index: int) -> bool:
        column = self._columns[index]
        if index in self._kept:
            return False
        if self._is_restricted:
            return index in self._chosen
        if self._is_export:
            return column.is_prose
        return not (column.has_machine_values or (self.is_keyed and column.is_for_programs))

    def _is_note(self, number: int) -> bool:
        """Whether a row of a table with a header is a remark by itself, and not a record."""
        if not self._header_rows or len(self._rows[number]) > 1:
            return False
        [text] = self._rows[number].values()
        return len(text.split()) > 2

    def translates(self, row: int, index: int) -> bool:
        """Whether a filled cell is translated."""
        text = self._rows[row][index]
        if not has_letters(text):
            return False
        is_left_out = index in self._kept or (self._is_restricted and index not in self._chosen)
        if row in self._header_rows:
            return not (self.is_keyed or is_left_out)
        if row < self._first_record or self._is_note(row):
            is_comment = next(iter(self._rows[row].values())).startswith("#")
            return not (is_left_out or is_machine_value(text) or is_comment)
        if index in self._translated:
            # A table with a row for each field has handles among its titles.
            return self._is_restricted or not (self.is_keyed and _IS_HANDLE.fullmatch(text))
        # Among the codes of a table that a person made, there may be a label such as "Total".
        is_mixed = not (self._is_export or (self.is_keyed and self._columns[index].is_for_programs))
        return is_mixed and not is_left_out and not is_machine_value(text)

    def names(self, *, translated: bool) -> list[str]:
        """List the columns with words that are translated, or those that are not."""
        return [
            column.name
            for index, column in self._columns.items()
            if column.has_words and (index in self._translated) == translated
        ]

    @property
    def all_names(self) -> list[str]:
        """The header of each column, or its letters if it has none."""
        return [column.name for column in self._columns.values()]


def with_columns(review: Review, plans: Sequence[TablePlan]) -> Review:
    """Return a review that lists the columns of a file's tables. Raises if a name matched none."""
    unknown = set.intersection(*(plan.unknown_names for plan in plans)) if plans else set()
    if unknown:
        names = dict.fromkeys(name for plan in plans for name in plan.all_names)
        raise InputError(
            f"It has no column called {min(unknown)[:100]!r}. "
            f"Its columns are {', '.join(names)[:1500]}.",
            code="unknown_column",
        )

    def listed(translated: bool) -> tuple[str, ...]:
        return tuple(dict.fromkeys(n for plan in plans for n in plan.names(translated=translated)))

    return replace(
        review,
        translated_columns=listed(True),
        kept_columns=listed(False),
        kept_header=any(plan.is_keyed for plan in plans),
    )


def _find_header_rows(rows: TableRows) -> list[int]:
    """Return the row of the header, below any titles, and then any second one of field names."""
    top = list(islice(rows.items(), HEADER_ROWS))
    widest = max((len(row) for _, row in top), default=0)
    wide = [(number, row) for number, row in top if len(row) > widest / 2]
    if widest < 2 or not _is_header(wide[0][1]):
        return []
    if len(wide) > 1 and _has_field_names(wide[1][1]):
        return [wide[0][0], wide[1][0]]
    return [wide[0][0]]


def _is_header(row: Mapping[int, str]) -> bool:
    cells = [cell.strip() for cell in row.values()]
    if any(len(cell) > MAX_HEADER_CHARACTERS for cell in cells):
        return False
    values = [cell for cell in cells if not has_letters(cell) or _looks_like_a_value(cell)]
    labels = [cell for cell in cells if cell not in values]
    names_a_key = any(_KEY_HEADER.search(_header_words(cell)) for cell in labels)
    return not values or (names_a_key and len(labels) > 1)


def _looks_like_a_value(cell: str) -> bool:
    """Whether a cell is a link or a code with a number, as no header is, except for "option1"."""
    return bool(re.fullmatch(r"[a-z]+://\S+|[A-Z]*[-\d]\d[\dA-Z-]*|(?i:true|false)", cell))


def _has_field_names(row: Mapping[int, str]) -> bool:
    names = sum(bool(re.fullmatch(r"[a-z]+(?:_[a-z\d]+)+", cell)) for cell in row.values())
    return names > len(row) / 2 and all(re.fullmatch(r"[a-z]\w*", cell) for cell in row.values())
