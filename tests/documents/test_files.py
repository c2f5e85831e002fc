import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.documents.files import output_suffix, safe_name
from quickturn.documents.messages import translated_name
from quickturn.runtime.errors import InputError


@pytest.mark.parametrize(
    ("sent", "name"),
    [
        ("../../etc/notes.txt", "notes.txt"),
        ("C:\\Users\\me\\合同 v2.DOCX", "合同 v2.DOCX"),
        ("a\r\nSet-Cookie: b.txt", "aSet-Cookie: b.txt"),
        ("..", "document"),
        ("长" * 300 + ".pdf", "长" * 66 + ".pdf"),
    ],
)
def test_a_name_keeps_its_words_and_its_suffix_and_no_folder(sent, name):
    assert safe_name(sent) == name


@settings(derandomize=True, max_examples=100)
@given(st.text(st.characters(), max_size=400))
def test_any_name_gives_one_that_a_client_can_save(sent):
    name = translated_name(safe_name(sent), "zh-Hans")
    assert len(name.encode()) <= 255
    assert not set(name) & set("/\\\r\n\0")


def test_an_output_is_never_one_format_under_the_name_of_another():
    assert output_suffix("a.pdf", (".pdf", ".docx"), ".docx") == ".docx"
    assert output_suffix("a.jpeg", (".jpeg",), ".jpg") == ".jpeg"
    with pytest.raises(InputError, match=r"a\.srt can be written as \.srt, not as \.vtt"):
        output_suffix("a.srt", (".srt",), ".vtt")
