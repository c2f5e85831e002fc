"""Excel workbooks: cells, comments, shapes and charts. Formulas keep their text and results."""

import re
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial

from quickturn.documents.formats.inline import Inline
from quickturn.documents.formats.ooxml import Element, OfficeFile, Package, local
from quickturn.documents.formats.segments import OutputOptions

MAIN = r"spreadsheetml\.sheet\.main"

_KINDS = (MAIN, "worksheet", "table", "pivotCacheDefinition")
_NOTES = (r"spreadsheetml\.comments", "threadedcomments")
_FORMULAS = (
    "f", "formula", "formula1", "formula2", "definedName",
    "calculatedColumnFormula", "totalsRowFormula",
)  # fmt: skip
_HEADERS = [
    f"{{*}}{page}{end}" for page in ("odd", "even", "first") for end in ("Header", "Footer")
]
_NAMED = re.compile(r'"((?:[^"]|"")*+)"|\[@?([^\[\]]++)\]')  # a string, or a table's column
_ESCAPE = re.compile(r"(_x[0-9A-Fa-f]{4}_)")
_HEADER_CODE = re.compile(r'(&(?:"[^"]*"|K\w\w[\w+-]\w{3}|\d+|.))')
_MAX_PATTERNS = 200


class Workbook(OfficeFile):
    def __init__(self, package: Package) -> None:
        super().__init__(package, ".xlsx", (*_KINDS, *_NOTES, "sharedStrings"))
        # A cell that a formula names, as in COUNTIF(A:A,"Paid"), must stay for the sum to hold.
        self._named: set[str] = set()
        self._columns = defaultdict[str, list[Element]](list)
        sheets = []
        for name in package.names(*_KINDS):
            root = package.parse(name)
            self._named.update(text.casefold() for text in _named(root))
            for column in root.iter("{*}tableColumn"):
                self._columns[column.get("name", "")].append(column)
            if local(root) in ("workbook", "table") or _has_own_text(root):
                sheets.append(package.keep(name, root))
        patterns = sorted(text for text in self._named if "*" in text and text.strip("*"))
        self._patterns = [text.replace("[", "[[]") for text in patterns[:_MAX_PATTERNS]]
        self._taken = {name.casefold(): name for name in self._columns}
        self._texts: set[str] = set()
        for root in self.edit("sharedStrings"):
            for string in root:
                self._cell(string)
        for root in sheets:
            for string in root.iter("{*}is"):
                self._cell(string)
        for root in sheets:
            self._sheet(root)
        for root in self.edit(*_NOTES):
            for text in root.iter("{*}text"):
                self._rich(text) if len(text) else self.add_content(text)
        self.add_drawings()
        self._sheets = sheets

    def _cell(self, string: Element) -> None:
        texts = [*string.iterfind("{*}t"), *string.iterfind("{*}r/{*}t")]
        text = "".join(element.text or "" for element in texts)
        folded = text.casefold()
        if folded in self._named or any(fnmatchcase(folded, p) for p in self._patterns):
            return
        name = text.replace("\n", "_x000a_")
        if name not in self._columns:
            self._texts.add(text)
            self._rich(string)
        elif len(texts) == 1:
            self._texts.add(text)
            self.add_text(text, partial(self._rename, texts[0], name))

    def _rename(self, cell: Element, old: str, text: str) -> None:
        """Excel calls a file damaged if a table's column and its cell differ, or two are alike."""
        name = text.replace("\n", "_x000a_")
        if self._taken.setdefault(name.casefold(), old) == old:
            cell.text = text
            for column in self._columns[old]:
                column.set("name", name)

    def _rich(self, string: Element) -> None:
        if (plain := string.find("{*}t")) is None:
            self.add_paragraph(string)
            return

        def put(pieces: list[Inline]) -> None:
            plain.text = "".join(piece.text for piece in pieces)
            for reading in string.findall("{*}rPh"):
                string.remove(reading)

        self.add_pieces(_coded(plain.text or "", _ESCAPE), put)

    def _sheet(self, root: Element) -> None:
        for result in root.iterfind("{*}sheetData/{*}row/{*}c[@t='str']/{*}v"):
            self.add_label(result)
        for rule in root.iter("{*}dataValidation"):
            self.add_attributes(rule, "promptTitle", "prompt", "errorTitle", "error")
        for column in root.iter("{*}tableColumn"):
            if column.get("totalsRowLabel") in self._texts:
                self.add_attributes(column, "totalsRowLabel")
        for header in root.iter(*_HEADERS):
            self.add_pieces(_coded(header.text or "", _HEADER_CODE), partial(_put_header, header))

    def add_label(self, label: Element) -> None:
        if label.text in self._texts:
            self.add_content(label)

    def save(self, target: OutputOptions) -> bytes:
        for root in self._sheets:
            for settings in root.iterchildren("{*}calcPr"):
                settings.set("fullCalcOnLoad", "1")  # some results were made of the old words
        return super().save(target)


def _named(root: Element) -> Iterator[str]:
    for formula in root.iter(*(f"{{*}}{name}" for name in _FORMULAS)):
        for string, column in _NAMED.findall(formula.text or ""):
            text = string.replace('""', '"').lstrip("<>=") or re.sub("'(.)", r"\1", column)
            yield text
            if local(formula) == "formula1":  # a drop-down list
                yield from map(str.strip, text.split(","))
    yield from (element.get("val", "") for element in root.iter("{*}filter", "{*}customFilter"))
    yield from (f"*{rule.get('text', '')}*" for rule in root.iter("{*}cfRule"))
    for field in root.iter("{*}cacheField"):  # a pivot table finds its fields and items by name
        yield field.get("name", "")
        yield from (item.get("v", "") for item in field.iter("{*}s"))


def _has_own_text(root: Element) -> bool:
    """Most sheets hold only numbers and indexes, and their trees need not be kept."""
    if root.find("{*}sheetData/{*}row/{*}c[@t='str']") is not None:
        return True
    return next(root.iter("{*}is", "{*}dataValidation", *_HEADERS), None) is not None


def _coded(text: str, codes: re.Pattern[str]) -> list[Inline]:
    """A page number or a date is read as a word, and any other code as the end of a sentence."""
    return [
        Inline(
            "text" if not index % 2 else "atom" if part[1:] in tuple("PNDTAF&") else "break", part
        )
        for index, part in enumerate(codes.split(text))
    ]


def _put_header(header: Element, pieces: list[Inline]) -> None:
    header.text = "".join(p.text.replace("&", "&&") if p.kind == "text" else p.text for p in pieces)
