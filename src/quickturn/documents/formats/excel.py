"""Excel workbooks: cells, comments, shapes and charts. Formulas keep their text and results."""

import re
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial

from quickturn.documents.formats.inline import Inline, text_of
from quickturn.documents.formats.ooxml import Element, OfficeDocument, local_name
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
_MAX_WILDCARDS = 200


def open_document(file: InputFile) -> "ExcelDocument":
    """Open an .xlsx file."""
    return ExcelDocument(file.data)


class ExcelDocument(OfficeDocument):
    """A workbook with a segment for each text that no formula depends on.

    A cell that a formula names, as in COUNTIF(A:A,"Paid"), must stay for the sum to hold.
    """

    def __init__(self, data: bytes) -> None:
        super().__init__(data, ".xlsx", _MAIN, (*_PARTS_WITH_FORMULAS, *_COMMENTS, "sharedStrings"))
        self._referenced: set[str] = set()  # the texts that must stay, case-folded
        self._table_columns = defaultdict[str, list[Element]](list)  # by name
        self._cell_texts: set[str] = set()  # those that are translated
        self._sheets = list(self._read_sheets())
        wildcards = sorted(text for text in self._referenced if "*" in text and text.strip("*"))
        self._wildcards = [text.replace("[", "[[]") for text in wildcards[:_MAX_WILDCARDS]]
        # Each column name in use, case-folded, and the original name of the column that has it
        self._column_owners = {name.casefold(): name for name in self._table_columns}

        for root in self.package.edit("sharedStrings"):
            for string in root:
                self._add_cell(string)
        for sheet in self._sheets:
            for string in sheet.iter("{*}is"):
                self._add_cell(string)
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
        for name in self.package.part_names(*_PARTS_WITH_FORMULAS):
            root = self.package.parse(name)
            self._referenced.update(text.casefold() for text in _referenced_texts(root))
            for column in root.iter("{*}tableColumn"):
                self._table_columns[column.get("name", "")].append(column)
            if local_name(root) in ("workbook", "table") or _has_own_text(root):
                yield self.package.keep(name, root)

    def _add_cell(self, string: Element) -> None:
        elements = [*string.iterfind("{*}t"), *string.iterfind("{*}r/{*}t")]
        text = "".join(element.text or "" for element in elements)
        if self._is_referenced(text.casefold()):
            return
        name = _as_column_name(text)
        if name not in self._table_columns:
            self._cell_texts.add(text)
            self._add_string(string)
        elif len(elements) == 1:
            self._cell_texts.add(text)
            self.add_text(text, partial(self._rename_column, elements[0], name))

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
        for sheet in self._sheets:
            for settings in sheet.iterchildren("{*}calcPr"):
                settings.set("fullCalcOnLoad", "1")  # some results were made of the old words
        return super().serialise(output)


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
