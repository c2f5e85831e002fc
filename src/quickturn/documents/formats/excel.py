"""Excel workbooks: cells, comments, shapes and charts. Formulas keep their text and results."""

import re
from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from quickturn.documents.formats.archive import Element, local_name
from quickturn.documents.formats.columns import TablePlan, cell_address, column_index, with_columns
from quickturn.documents.formats.html import EmbeddedTexts, is_html
from quickturn.documents.formats.inline import Inline, text_of
from quickturn.documents.formats.ooxml import OfficeDocument
from quickturn.documents.formats.segments import InputFile, OutputOptions

_MAIN = r"spreadsheetml\.sheet\.main"
_PARTS_WITH_FORMULAS = (_MAIN, "worksheet", "table", "pivotCacheDefinition")
_COMMENTS = (r"spreadsheetml\.comments", "threadedcomments")
_FORMULA_TAGS = (
    "{*}f", "{*}formula", "{*}formula1", "{*}formula2", "{*}definedName",
    "{*}calculatedColumnFormula", "{*}totalsRowFormula",
)  # fmt: skip
_HEADER_TAGS = (
    "{*}oddHeader", "{*}oddFooter", "{*}evenHeader", "{*}evenFooter",
    "{*}firstHeader", "{*}firstFooter",
)  # fmt: skip
_STRING_OR_COLUMN = re.compile(r'"((?:[^"]|"")*+)"|\[@?([^\[\]]++)\]')  # in a formula
_ESCAPED_CHARACTER = re.compile(r"(_x[0-9A-Fa-f]{4}_)")
_HEADER_CODE = re.compile(r'(&(?:"[^"]*"|K\w\w[\w+-]\w{3}|\d+|.))')
# The codes that print something: a page number, a date, a name or an ampersand.
_PRINTING_CODES = ("&P", "&N", "&D", "&T", "&A", "&F", "&&")
_COLUMN = re.compile("[A-Z]{1,3}")
_MAX_WILDCARDS = 200


def open_document(file: InputFile) -> "ExcelDocument":
    """Open an .xlsx file."""
    return ExcelDocument(file)


class _TextCell(NamedTuple):
    """A cell that holds a string, which is its own or else shared with other cells."""

    part: str
    position: int  # among the cells of its sheet
    place: str
    string: Element
    is_translated: bool


class ExcelDocument(OfficeDocument):
    """A workbook with a segment for each text that `columns` chooses and no formula needs.

    A cell that a formula names, as in COUNTIF(A:A,"Paid"), must stay for the sum to hold.
    """

    def __init__(self, file: InputFile) -> None:
        kinds = (*_PARTS_WITH_FORMULAS, *_COMMENTS, "sharedStrings")
        super().__init__(file.data, ".xlsx", _MAIN, kinds)
        self._file = file
        self._texts = EmbeddedTexts(self)
        self._shared = [
            s for root in self.package.edit("sharedStrings") for s in root.iter("{*}si")
        ]
        self._cells: list[_TextCell] = []
        self._plans: list[TablePlan] = []
        self._has_formulas = False
        self._referenced: set[str] = set()  # the texts that must stay, case-folded
        self._table_columns = defaultdict[str, list[Element]](list)  # by name
        self._cell_texts: set[str] = set()  # those that are translated
        self._sheets = list(self._read_sheets())
        wildcards = sorted(text for text in self._referenced if "*" in text and text.strip("*"))
        self._wildcards = [text.replace("[", "[[]") for text in wildcards[:_MAX_WILDCARDS]]
        # Each column name in use, case-folded, and the original name of the column that has it
        self._column_owners = {name.casefold(): name for name in self._table_columns}

        self.review = with_columns(self.review, self._plans)
        self._add_cells()
        self.place = ""
        for sheet in self._sheets:
            self._add_other_text(sheet)
        for root in self.package.edit(*_COMMENTS):
            for comment in root.iter("{*}text"):
                if len(comment):
                    self._add_string(comment)
                else:
                    self.add_element_text(comment)
        self.add_drawings_and_properties()

    def _read_sheets(self) -> Iterator[Element]:
        """Note what formulas refer to, and yield the parts that may have to be changed."""
        titles = self._sheet_titles()
        for name in self.package.part_names(*_PARTS_WITH_FORMULAS):
            root = self.package.parse(name)
            if local_name(root) == "worksheet":
                self._read_cells(name, root, titles.get(name, ""))
            self._referenced.update(text.casefold() for text in _referenced_texts(root))
            for column in root.iter("{*}tableColumn"):
                self._table_columns[column.get("name", "")].append(column)
            if local_name(root) in ("workbook", "table") or _has_own_text(root):
                yield self.package.keep(name, root)

    def _sheet_titles(self) -> dict[str, str]:
        """Return the name on each sheet's tab, by its part."""
        main = self.package.part_names(_MAIN)[0]
        parts = self.package.relationships(main)
        return {
            parts.get(id, ""): sheet.get("name", "")
            for sheet in self.package.parse(main).iter("{*}sheet")
            for name, id in sheet.items()
            if name.endswith("}id")
        }

    def _read_cells(self, part: str, sheet: Element, title: str) -> None:
        """Decide which of a sheet's cells are translated."""
        rows = defaultdict[int, dict[int, str]](dict)
        strings = []
        for position, (row, column, cell) in enumerate(_cells_of(sheet)):
            string = self._string_of(cell)
            text = cell.findtext("{*}v", "") if string is None else _text_of_string(string)
            if text.strip():
                rows[row][column] = text
                if string is not None:
                    strings.append((position, row, column, string))
        self._has_formulas |= next(sheet.iter("{*}f"), None) is not None
        plan = TablePlan(rows, self._file.columns, self._file.keep_columns)
        self._plans.append(plan)
        for position, row, column, string in strings:
            place = f"{title}!{cell_address(row, column)}"
            self._cells.append(
                _TextCell(part, position, place, string, plan.translates(row, column))
            )

    def _string_of(self, cell: Element) -> Element | None:
        kind = cell.get("t")
        if kind == "inlineStr":
            return cell.find("{*}is")
        number = cell.findtext("{*}v", "").strip() if kind == "s" else ""
        if number.isdecimal() and int(number[:10]) < len(self._shared):
            return self._shared[int(number[:10])]
        return None

    def _add_cells(self) -> None:
        """Add each string that a translated cell holds. Cells that are left alone get a copy."""
        kept_strings = {cell.string for cell in self._cells if not cell.is_translated}
        kept = set(map(_text_of_string, kept_strings))
        added: dict[Element, bool] = {}  # whether each is translated
        for cell in self._cells:
            if cell.is_translated and cell.string not in added:
                self.place = cell.place
                added[cell.string] = self._add_cell(cell.string, kept)
        copies: dict[Element, int] = {}  # the number of each among the shared strings
        elements: dict[str, list[Element]] = {}  # the cells of each part that is changed
        for cell in self._cells:
            if cell.is_translated or not added.get(cell.string):
                continue
            if cell.string not in copies:
                copies[cell.string] = self._share_copy(cell.string)
            if cell.part not in elements:
                sheet = self.package.edit_part(cell.part)
                elements[cell.part] = [element for _, _, element in _cells_of(sheet)]
            for value in elements[cell.part][cell.position].iterchildren("{*}v"):
                value.text = str(copies[cell.string])
        self._cells.clear()
        self._plans.clear()

    def _share_copy(self, string: Element) -> int:
        table = string.getparent()
        assert table is not None
        copy = deepcopy(string)
        self._shared[-1].addnext(copy)
        self._shared.append(copy)
        table.set("uniqueCount", str(len(self._shared)))
        return len(self._shared) - 1

    def _add_cell(self, string: Element, kept: set[str]) -> bool:
        """Add a cell's string, or else report why it must stay. Return whether it was added.

        `kept` has the texts of the cells that are left alone.
        """
        elements = _text_elements(string)
        text = _text_of_string(string)
        name = _as_column_name(text)
        is_header = name in self._table_columns
        if self._is_referenced(text.casefold()):
            reason = "A formula, a list, a filter or a pivot table finds it by its text."
        elif text in kept and (self._has_formulas or is_header):
            reason = "A cell that is left alone has the same text, and a formula may match the two."
        elif is_header and len(elements) != 1:
            reason = "It names a table's column, and has several styles."
        else:
            self._cell_texts.add(text)
            if is_header:
                self.add_text(text, partial(self._rename_column, elements[0], name))
            elif len(elements) == 1 and is_html(text):
                self._texts.add(text, partial(setattr, elements[0], "text"))
            else:
                self._add_string(string)
            return True
        self.report("untranslated", reason, text, place=self.place)
        return False

    def _is_referenced(self, folded: str) -> bool:
        if folded in self._referenced:
            return True
        return any(fnmatchcase(folded, wildcard) for wildcard in self._wildcards)

    def _rename_column(self, header: Element, old_name: str, text: str) -> None:
        """Replace a table's header cell and its column's name, unless another column has it.

        Excel calls a file damaged if a column and its cell differ, or two columns are alike.
        """
        name = _as_column_name(text)
        if self._column_owners.setdefault(name.casefold(), old_name) == old_name:
            header.text = text
            for column in self._table_columns[old_name]:
                column.set("name", name)

    def _add_string(self, string: Element) -> None:
        """Add the text of a cell or a comment, which is either plain or made of runs."""
        plain = string.find("{*}t")
        if plain is None:
            self.add_paragraph(string)
            return

        def replace(inlines: list[Inline]) -> None:
            plain.text = text_of(inlines)
            for pronunciation in string.findall("{*}rPh"):
                string.remove(pronunciation)

        self.add_inlines(_split_codes(plain.text or "", _ESCAPED_CHARACTER), replace)

    def _add_other_text(self, sheet: Element) -> None:
        """Add formulas' results, validation messages, labels of totals, headers and footers."""
        for result in sheet.iterfind("{*}sheetData/{*}row/{*}c[@t='str']/{*}v"):
            self.add_cached_value(result)
        for rule in sheet.iter("{*}dataValidation"):
            self.add_attributes(rule, "promptTitle", "prompt", "errorTitle", "error")
        for column in sheet.iter("{*}tableColumn"):
            if column.get("totalsRowLabel") in self._cell_texts:
                self.add_attributes(column, "totalsRowLabel")
        for header in sheet.iter(*_HEADER_TAGS):
            inlines = _split_codes(header.text or "", _HEADER_CODE)
            self.add_inlines(inlines, partial(_replace_header, header))

    def add_cached_value(self, value: Element) -> None:
        """Add a stored copy of a cell's text, if the cell itself is translated."""
        if value.text in self._cell_texts:
            self.add_element_text(value)

    def serialise(self, output: OutputOptions) -> bytes:
        self._texts.finish(output.language)
        for sheet in self._sheets:
            for settings in sheet.iterchildren("{*}calcPr"):
                settings.set("fullCalcOnLoad", "1")  # some results were made of the old words
        return super().serialise(output)


def _cells_of(sheet: Element) -> Iterator[tuple[int, int, Element]]:
    """Yield each cell after its row and its column. One with no address follows the last."""
    row = -1
    for cells in sheet.iterfind("{*}sheetData/{*}row"):
        number = cells.get("r", "")
        row = int(number[:10]) - 1 if number.isdecimal() else row + 1
        column = -1
        for cell in cells.iterchildren("{*}c"):
            letters = _COLUMN.match(cell.get("r", ""))
            column = column_index(letters[0]) if letters else column + 1
            yield row, column, cell


def _text_elements(string: Element) -> list[Element]:
    return [*string.iterchildren("{*}t"), *string.iterfind("{*}r/{*}t")]


def _text_of_string(string: Element) -> str:
    return "".join(element.text or "" for element in _text_elements(string))


def _referenced_texts(root: Element) -> Iterator[str]:
    """Yield the texts that a part's formulas, filters, formatting rules and pivot tables name."""
    for formula in root.iter(*_FORMULA_TAGS):
        for string, column in _STRING_OR_COLUMN.findall(formula.text or ""):
            text = string.replace('""', '"').lstrip("<>=") or re.sub("'(.)", r"\1", column)
            yield text
            if local_name(formula) == "formula1":  # a drop-down list
                yield from (choice.strip() for choice in text.split(","))
    for criterion in root.iter("{*}filter", "{*}customFilter"):
        yield criterion.get("val", "")
    for rule in root.iter("{*}cfRule"):
        yield f"*{rule.get('text', '')}*"
    for field in root.iter("{*}cacheField"):  # a pivot table finds its fields and items by name
        yield field.get("name", "")
        for item in field.iter("{*}s"):
            yield item.get("v", "")


def _has_own_text(sheet: Element) -> bool:
    """Whether a sheet holds text. Most hold only numbers and indexes, and need not be kept."""
    if sheet.find("{*}sheetData/{*}row/{*}c[@t='str']") is not None:
        return True
    return next(sheet.iter("{*}is", "{*}dataValidation", *_HEADER_TAGS), None) is not None


def _as_column_name(text: str) -> str:
    return text.replace("\n", "_x000a_")


def _split_codes(text: str, codes: re.Pattern[str]) -> list[Inline]:
    """Split a text at its codes. One that prints is read as a word, and any other as a break."""
    inlines = []
    for index, part in enumerate(codes.split(text)):
        if index % 2 == 0:
            inlines.append(Inline("text", part))
        else:
            inlines.append(Inline("atom" if part in _PRINTING_CODES else "break", part))
    return inlines


def _replace_header(header: Element, inlines: list[Inline]) -> None:
    header.text = "".join(
        inline.text.replace("&", "&&") if inline.kind == "text" else inline.text
        for inline in inlines
    )
