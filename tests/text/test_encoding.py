import pytest

from quickturn.runtime.errors import InputError
from quickturn.text.encoding import decode_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", ["SKU-1;±2°;µm", "Ship the 蓝色 one."])
def test_unicode_is_read_without_its_mark(text, encoding):
    assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize(
    ("text", "encoding", "languages"),
    [
        ("非常感谢您的耐心等待。", "gbk", ()),
        ("這個價格含稅，但不含運費。", "big5", ("zh-Hant",)),
        ("It’s 5 €", "cp1252", ()),
        ("Привет", "cp1251", ("ru",)),
    ],
)
def test_a_short_file_in_a_code_page_of_its_language_is_read(text, encoding, languages):
    assert decode_text(text.encode(encoding), languages=languages) == text


@pytest.mark.parametrize(
    ("data", "encoding", "cause"),
    [
        (b"a\n\xff", "utf-8", "Line 2: This is not utf-8"),
        (b"a\0b\0", "ascii", "Line 1: There is a NUL byte"),
        (b"a", "klingon", "There is no encoding called 'klingon'"),
    ],
)
def test_a_wrong_encoding_names_the_file_and_the_cause(data, encoding, cause):
    with pytest.raises(InputError, match=f"Cannot read a.txt. {cause}"):
        decode_text(data, "a.txt", encoding)
