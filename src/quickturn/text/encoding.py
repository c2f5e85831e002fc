"""Decoding a file's bytes as text, in the encoding that the user names or one that is detected."""

from collections.abc import Collection
from contextlib import suppress

from quickturn.runtime.errors import InputError

UNICODE = ("utf_8", "utf_16", "utf_32")

# A short file has too few letters to tell code pages apart: among all of them, two lines of GBK
# were taken for Big5, and of Big5 for Korean. So only those of the file's languages compete.
_CODE_PAGES = {
    "gb18030": "zh-Hans zh-Hant",
    "cp950": "zh-Hant",
    "cp932": "ja",
    "cp949": "ko",
    "cp874": "th",
    "cp1250": "bs cs hr hu pl ro sk sl sq",
    "cp1251": "be bg mk ru sr uk",
    "cp1252": "ca da de es eu fi fr gl id is it ms nb nl nn no pt sv",
    "cp1253": "el",
    "cp1254": "az tr",
    "cp1255": "he",
    "cp1256": "ar fa ur",
    "cp1257": "et lt lv",
    "cp1258": "vi",
}


def decode_text(
    data: bytes, name: str = "", encoding: str | None = None, languages: Collection[str] = ()
) -> str:
    """Return a file's text without its byte-order mark, or raise `InputError`.

    `languages` are those that the file may be in, which tell legacy encodings apart. With a
    `name`, an error starts with "Cannot read NAME."
    """
    try:
        return _decode(data, encoding or detect_encoding(data, languages))
    except InputError as error:
        if not name:
            raise
        raise InputError(f"Cannot read {name}. {error}") from None


def detect_encoding(data: bytes, languages: Collection[str] = ()) -> str:
    """Return the name of the encoding that `decode_text` would choose."""
    # The library goes by letter frequency, and takes some valid UTF-8, such as "±2°;µm", for a
    # code page. UTF-16 can be valid UTF-8 too, but has NULs.
    with suppress(UnicodeDecodeError):
        if "\0" not in data.decode():
            return "utf_8"
    from charset_normalizer import from_bytes

    pages = [page for page, codes in _CODE_PAGES.items() if set(languages) & set(codes.split())]
    candidates = [*UNICODE, *(pages or ["gb18030", "cp1252"])]
    # Part numbers and signs look like noise to its test of how messy a text is.
    best = from_bytes(data, cp_isolation=candidates, threshold=1e9).best()
    if not best:
        raise InputError("Its encoding is unknown. Save it as UTF-8, or pass --encoding.")
    return best.encoding


def _decode(data: bytes, encoding: str) -> str:
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"There is no encoding called '{encoding}'.") from None
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(f"Line {line}: This is not {encoding}.") from None
    if "\0" in text:
        line = text.partition("\0")[0].count("\n") + 1
        raise InputError(
            f"Line {line}: There is a NUL byte. If the file is UTF-16, pass --encoding utf-16-le."
        )
    return text
