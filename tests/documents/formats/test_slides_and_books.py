"""PowerPoint, EPUB and ASS."""

import io
import zipfile

import pptx
import pysubs2
import pytest
from lxml import etree
from pptx.util import Cm

from quickturn.documents.formats import OutputOptions, open_file
from quickturn.runtime.errors import InputError
from tests.documents.formats.samples import book, converted, rewritten, saved, slides, with_part


def test_slides_tables_notes_and_links_are_translated_in_the_order_shown():
    document = open_file(slides(), "a.pptx")
    assert (document.passages[document.title], document.places[0]) == ("Prices", "slide 1")
    assert not any("Click to edit" in passage for passage in document.passages)
    first, second = pptx.Presentation(io.BytesIO(rewritten(slides(), "a.pptx"))).slides
    assert first.shapes[-1].table.cell(0, 0).text == "CHAIR"
    assert second.notes_slide.notes_text_frame.text == "SPEAK SLOWLY"
    runs = second.placeholders[1].text_frame.paragraphs[0].runs
    assert [(run.text, run.hyperlink.address) for run in runs] == [
        ("SEE ", None),
        ("OUR WHOLE CATALOGUE", "https://shop.example"),
    ]


def titled(title, body=""):
    presentation = pptx.Presentation()
    slide = presentation.slides.add_slide(presentation.slide_layouts[1])
    slide.shapes.title.text = title
    slide.placeholders[1].text = body
    return presentation


def scales(data):
    """The size of each shape's text on the first slide, in percent."""
    shapes = pptx.Presentation(io.BytesIO(data)).slides[0].shapes
    fits = (shape.element.xpath(".//a:normAutofit/@fontScale") for shape in shapes)
    return [int(fit[0]) // 1000 if fit else 100 for fit in fits]


def test_a_text_shrinks_only_if_it_outgrows_the_box_of_its_layout():
    data = saved(titled("Store opening hours", "We open at nine"))
    title, body = scales(rewritten(data, "a.pptx", lambda passage: f"{passage} {passage}"))
    assert (60 < title < 90, body) == (True, 100)
    assert scales(rewritten(data, "a.pptx", lambda passage: passage + "!")) == [100, 100]


def test_a_label_shrinks_so_that_its_word_is_not_broken():
    presentation = titled("")
    button = presentation.slides[0].shapes.add_shape(1, 0, 0, Cm(3), Cm(5))
    button.text_frame.text = "Buy"
    result = rewritten(saved(presentation), "a.pptx", lambda _: "Kaufentscheid", "ar")
    assert scales(result)[2] < 70
    assert pptx.Presentation(io.BytesIO(result)).slides[0].element.xpath(".//a:pPr/@rtl")[0] == "1"


def test_a_text_that_cannot_fit_and_code_are_reported():
    presentation = titled("Prices", "return total(a);")
    presentation.slides[0].placeholders[1].text_frame.paragraphs[0].runs[0].font.name = "Consolas"
    document = open_file(saved(presentation), "a.pptx")
    longer = [f"{passage} " * 60 for passage in document.passages]
    assert scales(document.write(longer, OutputOptions("pt", ".pptx"))) == [50, 100]
    assert [(item.kind, item.text) for item in document.reported] == [
        ("untranslated", "return total(a);"),
        ("in_doubt", "Prices"),
    ]


@pytest.mark.slow
def test_libreoffice_opens_the_slides(tmp_path):
    (folder := tmp_path / "in").mkdir()
    text = converted(folder, "fodp", {"a.pptx": rewritten(slides(), "a.pptx")})["a.pptx"]
    assert all(words in text for words in (b"PRICES", b"CHAIR", b"SPEAK SLOWLY"))


def test_a_book_keeps_its_parts_and_says_its_new_language():
    archive = zipfile.ZipFile(io.BytesIO(rewritten(book(), "a.epub")))
    first = archive.infolist()[0]
    assert (first.filename, first.compress_type) == ("mimetype", zipfile.ZIP_STORED)
    package = etree.fromstring(archive.read("book/content.opf"))
    assert [field.text for field in package[0]] == ["urn:a", "THE SHOP", "pt", "<p>A TALE</p>"]
    assert b"<text>CHAPTER ONE</text>" in archive.read("book/toc.ncx")
    chapter = archive.read("book/chapter 1.xhtml")
    assert b'<p>IT WAS <a href="#a" id="a">LATE</a> &amp; DARK.</p>' in chapter
    assert b"<meta" not in chapter
    [label] = open_file(book(), "a.epub").reported
    assert (label.kind, label.text, label.place) == ("untranslated", "North", "chapter 1.xhtml")


def test_a_book_with_drm_is_refused_but_not_one_with_scrambled_fonts():
    def encrypted(algorithm):
        listing = f'<encryption><EncryptionMethod Algorithm="{algorithm}"/></encryption>'
        return with_part(book(), "META-INF/encryption.xml", listing)

    assert open_file(encrypted("http://www.idpf.org/2008/embedding"), "a.epub").passages
    with pytest.raises(InputError, match="DRM") as caught:
        open_file(encrypted("http://www.w3.org/2001/04/xmlenc#aes128-cbc"), "a.epub")
    assert caught.value.code == "encrypted_file"
    container = '<container><rootfile full-path="gone.opf"/></container>'
    with pytest.raises(InputError, match=r"lacks its part gone\.opf"):
        open_file(with_part(book(), "META-INF/container.xml", container), "a.epub")


def script(*events):
    lines = (
        f"Dialogue: 0,0:00:0{n}.00,0:00:0{n + 1}.00,Default,{name},0,0,0,,{text}\n"
        for n, (name, text) in enumerate(events)
    )
    head = "[Script Info]\n[Events]\nComment: 0,0:00:00.00,0:00:00.00,,,0,0,0,,a\n"
    return head + "".join(lines)


def test_a_script_changes_only_in_the_words_that_it_shows():
    events = [
        ("Ann", r"{\an8}If you {\i1}see{\i0} him,\Nthe man"),
        ("Ann", "who sold it, call."),
        ("Ann", "wait for"),
        ("Bob", r"me\hnow"),
        ("", r"{\p1}m 0 0 l 9 9{\p0}"),
    ]
    document = open_file(script(*events).encode(), "a.ass")
    assert document.passages == [
        'If you <span id="0">see</span> him, the man who sold it, call.',
        "wait for",
        "me\xa0now",
    ]
    result = rewritten(script(*events), "a.ass")
    assert [event.text for event in pysubs2.SSAFile.from_string(result, "ass")] == [
        "a",
        r"{\an8}IF YOU {\i1}SEE{\i0} HIM,\NTHE MAN",
        "WHO SOLD IT, CALL.",
        "WAIT FOR",
        r"ME\hNOW",
        events[-1][1],
    ]


def test_a_translation_never_becomes_an_override():
    assert rewritten(script(("", "Hi")), "a.ass", lambda _: r"{\b1}a\N").endswith(
        r"｛\b1｝a＼N" + "\n"
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [("Only words", "Events"), ("[Events]\nDialogue: 0,a", "line 2 lacks some of the fields")],
)
def test_a_bad_script_says_why(text, cause):
    with pytest.raises(InputError, match=cause):
        open_file(text.encode(), "a.ass")
