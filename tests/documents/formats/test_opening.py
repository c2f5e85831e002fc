"""Real files keep their structure, and bad ones are named for what they are."""

import io
import zipfile
from contextlib import suppress

import pytest
from fpdf import FPDF
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.documents.formats import limits, open_file
from quickturn.runtime.errors import InputError
from tests.documents.formats.samples import (
    orders,
    rewritten,
    run,
    translated,
    with_part,
    word_file,
)
from tests.documents.formats.structure import structure
from tests.harness import oversized
from tests.support import SHARED_DATA, needs_shared

WORD = word_file(run("Hello"))
COMPOUND = b"\xd0\xcf\x11\xe0" + bytes(600)


def pdf(pages=1, password=None):
    document = FPDF()
    if password:
        document.set_encryption("owner", password)
    document.set_font("helvetica")
    for _ in range(pages):
        document.add_page()
    document.text(20, 40, "Hello")
    return bytes(document.output())


def with_body(xml):
    return with_part(WORD, "word/document.xml", xml)


@needs_shared
@pytest.mark.parametrize("folder", ["docx", "html", "subtitles"])
async def test_real_files_keep_their_structure(firefox, folder):
    for file in (SHARED_DATA / "formats" / folder).iterdir():
        data = file.read_bytes()
        for result in rewritten(data, file.name), await translated(firefox, data, file.name):
            assert structure(result, file.suffix) == structure(data, file.suffix), file.name


@pytest.mark.parametrize(
    ("name", "make", "code"),
    [
        ("a.odt", lambda: WORD, "unsupported_file"),
        ("a.docx", lambda: COMPOUND, "unsupported_file"),
        ("a.txt", pdf, "unsupported_file"),
        ("a.xlsx", lambda: COMPOUND + "EncryptedPackage".encode("utf-16-le"), "encrypted_file"),
        ("a.pdf", lambda: pdf(password="secret"), "encrypted_file"),
        ("a.pdf", lambda: pdf()[:200], "corrupt_file"),
        ("a.pdf", lambda: b"", "corrupt_file"),
        ("a.docx", lambda: WORD[:5000], "corrupt_file"),
        ("a.docx", orders, "corrupt_file"),
        ("a.docx", lambda: with_body("<a>"), "corrupt_file"),
        ("a.srt", lambda: b"Only words", "corrupt_file"),
        ("a.csv", lambda: b'a,b\n"c,d\n', "corrupt_file"),
        ("a.txt", lambda: bytes(range(255)), "corrupt_file"),
        ("a.pdf", lambda: pdf(limits.MAX_PAGES + 1), "limit_exceeded"),
        ("a.pdf", lambda: pdf().replace(b"0 0 595.28", b"0 0 999999"), "limit_exceeded"),
        ("a.txt", lambda: b"a" * (limits.MAX_TEXT_BYTES + 1), "limit_exceeded"),
        ("a.docx", lambda: with_body("<a>" * 300 + "</a>" * 300), "limit_exceeded"),
        ("a.html", lambda: b"<div>" * 300 + b"</div>" * 300, "limit_exceeded"),
        ("a.md", lambda: b"> " * 300 + b"a", "limit_exceeded"),
        ("a.txt", lambda: b"a\n" * (limits.MAX_LINES + 1), "limit_exceeded"),
        ("a.html", lambda: b"<p>" * (limits.MAX_MARKS + 1), "limit_exceeded"),
        ("a.csv", lambda: b"a," * (limits.MAX_CELLS + 1), "limit_exceeded"),
        ("a.docx", lambda: with_body("<a/>" * (limits.MAX_XML_ELEMENTS + 1)), "limit_exceeded"),
        ("a.docx", lambda: oversized.word_file(b"", parts=limits.MAX_MEMBERS), "limit_exceeded"),
        ("a.txt", lambda: oversized.sentences(5_000_001, "{}\n".format), "limit_exceeded"),
        ("a.pdf", lambda: oversized.pdf(1, bytes(33_000_000), layers=2), "limit_exceeded"),
    ],
)
def test_a_bad_file_is_named_for_what_it_is(name, make, code):
    with pytest.raises(InputError, match=name) as caught:
        open_file(make(), name)
    assert caught.value.code == code
    assert code.partition("_")[0] in str(caught.value)


def test_letters_that_are_infinitely_far_from_the_page_are_left_out():
    far = b"9" * 39  # more than a 32-bit float holds
    drawing = (
        b"BT /F 12 Tf 20 700 Td (Hello) Tj ET -%b.0 0 0 1 0 0 cm BT /F 12 Tf 5 9 Td (Far) Tj ET"
    )
    assert open_file(oversized.pdf(1, drawing % far), "a.pdf").passages == ["Hello"]


def test_an_archive_is_refused_by_its_declared_size():
    with zipfile.ZipFile(file := io.BytesIO(WORD), "a") as archive:
        archive.writestr("word/media/large.bin", b"")
        archive.getinfo("word/media/large.bin").file_size = limits.MAX_UNPACKED_BYTES
    with pytest.raises(InputError, match="Unpacked, it is over the limit"):
        open_file(file.getvalue(), "a.docx")


def test_no_outside_entity_is_loaded(tmp_path):
    (secret := tmp_path / "secret").write_text("private")
    xml = f'<!DOCTYPE p [<!ENTITY e SYSTEM "{secret.as_uri()}">]><p><r><t>&e;</t></r></p>'
    with pytest.raises(InputError, match="DTD"):
        open_file(with_body(xml), "a.docx")


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.sampled_from([("a.xlsx", orders()), ("a.pdf", pdf())]),
    st.floats(0, 1),
    st.binary(min_size=1, max_size=4),
)
def test_damage_anywhere_gives_a_clear_error_or_none(sample, where, noise):
    name, data = sample
    at = int(where * len(data))
    with suppress(InputError):
        open_file(data[:at] + noise + data[at + len(noise) :], name)
