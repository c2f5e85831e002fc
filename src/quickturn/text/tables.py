"""CSV and TSV: a file's separator, where its cells are, and which would run as formulas."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

SEPARATORS = "\t,;"  # those that spreadsheets write
DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?(?=[\r\n])', re.IGNORECASE)  # Excel's first line
SPREADSHEET_ERROR = re.compile(r"#(?:N/A|(?:REF|VALUE|DIV/0|NULL|NUM|SPILL|CALC)!|NAME\?)")
# A spreadsheet would run these as a formula, or show them as an error, but for an apostrophe.
FORMULA = re.compile(rf"'*(?:[=+\-@＝＋－＠]|{SPREADSHEET_ERROR.pattern}\Z)")
SAMPLE_CHARACTERS = 100_000  # of a file's start, from which its layout is judged


def find_cells(text: str, separator: str, start: int = 0) -> Iterator[re.Match[str]]:
    """Yield a match for each cell, with the groups `cell`, `quoted` or `bare`, and `end`.

    The csv module cannot say where a cell stands, or whether it was quoted.
    """
    sign = re.escape(separator)
    quoted = rf' *"(?P<quoted>(?:[^"]++|"")*+)" *(?=[{sign}\r\n]|\Z)'
    pattern = rf"(?P<cell>{quoted}|(?P<bare>[^{sign}\r\n]*+))(?P<end>{sign}|\r\n?|\n|\Z)"
    return re.compile(pattern).finditer(text, start)


def write_table(rows: Iterable[Sequence[str]], separator: str = ",") -> bytes:
    """Return a file of rows that any spreadsheet opens as text."""
    text = io.StringIO()
    # Quoting everything keeps a cell whole in a spreadsheet that expects another separator.
    writer = csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL)
    for row in rows:
        writer.writerow(f"'{cell}" if FORMULA.match(cell) else cell for cell in row)
    return text.getvalue().encode("utf-8-sig")  # Excel needs the mark to see UTF-8


def detect_separator(text: str, candidates: str = SEPARATORS, otherwise: str = ",") -> str:
    """Return the candidate that gives the most rows of one width, whatever surrounds the table."""
    # On a tie, commas are likelier to be decimal marks than semicolons are to be text.
    ordered = sorted(candidates, key=lambda separator: separator in ",|")
    rows = {separator: _even_rows(text[:SAMPLE_CHARACTERS], separator) for separator in ordered}
    best = max(rows, key=rows.__getitem__)
    return best if rows[best] else otherwise


def _even_rows(text: str, separator: str) -> int:
    """Count the rows of the commonest width above one, leaving out those that read like prose."""
    rows_by_width = Counter[int]()
    width = 1
    is_prose = False
    for cell in find_cells(text, separator):
        bare = cell["bare"] or ""
        if '"' in bare or (separator == "," and width > 1 and bare.startswith(" ")):
            is_prose = True
        if cell["end"] == separator:
            width += 1
            continue
        if width > 1 and not is_prose:
            rows_by_width[width] += 1
        width = 1
        is_prose = False
    return max(rows_by_width.values(), default=0)
