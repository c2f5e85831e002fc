"""What one file may be. Anything more is refused before it is read further."""

from quickturn.runtime.errors import InputError, LimitError

MAX_BYTES = 100_000_000
MAX_TEXT_BYTES = 20_000_000  # of plain text, Markdown, HTML, subtitles and CSV
MAX_UNPACKED_BYTES = 500_000_000
MAX_XML_BYTES = 64_000_000  # of the parts that are parsed; a tree takes ten times as much
MAX_XML_ELEMENTS = 4_000_000  # each takes over 100 bytes in a tree, however short it is
MAX_DRAWING_BYTES = 32_000_000  # of a PDF page's text and lines, without its pictures
MAX_MEMBERS = 10_000
MAX_PAGES = 1000
MAX_PAGE_PT = 200_000  # 70 m; PDF's own limit is 14,400
MAX_NESTING = 256  # libxml2's own limit
MAX_MARKDOWN_NESTING = 64  # its parser recurses
MAX_PASSAGE_CHARACTERS = 1_000_000
# Each of these costs a reader up to a kilobyte, so a small file of them could take gigabytes.
MAX_LINES, MAX_MARKS, MAX_CELLS = 500_000, 1_000_000, 2_000_000


def check_bytes(size: int, limit: int, what: str = "It is") -> None:
    if size > limit:
        raise LimitError(f"{what} over the limit of {limit // 10**6} MB.")


def check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise LimitError(f"It has {count:,} {what}, over the limit of {limit:,}.")


def too_deep(limit: int = MAX_NESTING) -> LimitError:
    return LimitError(f"It is nested deeper than the limit of {limit} levels.")


def corrupt(cause: str) -> InputError:
    return InputError(f"It is corrupt: {cause}.", code="corrupt_file")


def encrypted() -> InputError:
    return InputError("It is encrypted. Save a copy without the password.", code="encrypted_file")


def unsupported(cause: str) -> InputError:
    return InputError(f"It is unsupported: {cause}.", code="unsupported_file")
