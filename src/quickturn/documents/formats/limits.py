"""The limits on one file, and the errors that refuse a file."""

from quickturn.runtime.errors import InputError, LimitError

MAX_BYTES = 100_000_000
MAX_TEXT_BYTES = 20_000_000  # of any format that is text
MAX_UNPACKED_BYTES = 500_000_000
MAX_XML_BYTES = 64_000_000  # of the parts that are parsed; a tree takes ten times as much
MAX_XML_ELEMENTS = 4_000_000  # each takes over 100 bytes in a tree, however short it is
MAX_DRAWING_BYTES = 32_000_000  # of a PDF page's text and lines, without its pictures
MAX_INSTRUCTIONS = 2_000_000  # of a PDF page, counting those of a form each time it is used
MAX_PAGE_WORDS = 50_000  # of a PDF page; a letter that is placed alone counts as one
MAX_MEMBERS = 10_000  # of a ZIP archive
MAX_PAGES = 1000
MAX_PAGE_PT = 200_000  # 70 m; PDF's own limit is 14,400
MAX_NESTING = 256  # libxml2's own limit
MAX_MARKDOWN_NESTING = 64  # its parser recurses
MAX_TREE_NESTING = 64  # of JSON and YAML
MAX_MESSAGES = 200_000  # the values of JSON or YAML
MAX_PASSAGE_CHARACTERS = 1_000_000
# Each of these costs a parser up to a kilobyte, so a small file of them could take gigabytes.
MAX_LINES = 500_000
MAX_MARKS = 1_000_000
MAX_CELLS = 2_000_000


def check_bytes(size: int, limit: int, subject: str = "It is") -> None:
    """Refuse a size that is over a limit. `subject` opens the message."""
    if size > limit:
        raise LimitError(f"{subject} over the limit of {limit // 10**6} MB.")


def check_count(count: int, limit: int, things: str) -> None:
    """Refuse a file that has too many of something. `things` is its plural, for the message."""
    if count > limit:
        raise LimitError(f"It has {count:,} {things}, over the limit of {limit:,}.")


def count_lines(text: str) -> int:
    """Count line ends, whichever convention the text follows."""
    return max(text.count("\r"), text.count("\n"))


def check_lines(text: str) -> None:
    """Refuse a text with more than `MAX_LINES` lines."""
    check_count(count_lines(text), MAX_LINES, "lines")


def check_marks(text: str, signs: str = "<{") -> None:
    """Refuse a text with too much markup. `signs` are the characters that can start some."""
    check_count(sum(text.count(sign) for sign in signs), MAX_MARKS, "tags and marks")


def too_deep(limit: int = MAX_NESTING) -> LimitError:
    """Return the error for markup that is nested too deeply."""
    return LimitError(f"It is nested deeper than the limit of {limit} levels.")


def corrupt(cause: str) -> InputError:
    """Return the error for a damaged file."""
    return InputError(f"It is corrupt: {cause}.", code="corrupt_file")


def encrypted() -> InputError:
    """Return the error for a file that needs a password."""
    return InputError("It is encrypted. Save a copy without the password.", code="encrypted_file")


def unsupported(cause: str) -> InputError:
    """Return the error for a file in a format that cannot be translated."""
    return InputError(f"It is unsupported: {cause}.", code="unsupported_file")
