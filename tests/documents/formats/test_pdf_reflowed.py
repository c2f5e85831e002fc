import io
import re
import sys

import docx
import pypdfium2
import pytest
from fpdf import FPDF
from PIL import Image

from quickturn.documents.formats import OutputOptions, limits, open_file
from quickturn.documents.images.scanned import ScannedParagraph
from quickturn.runtime.errors import LimitError
from tests.documents.formats.samples import PROSE, contract, converted, shouted, translated


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    return converted(tmp_path_factory.mktemp("pdf"), "pdf", {"a.docx": contract()})["a.docx"]


def blank():
    document = FPDF(unit="pt")
    document.set_font("helvetica", size=11)
    document.add_page()
    return document


def reflowed(data):
    return open_file(data, "a.pdf", layout="reflow")


def passages(document):
    return reflowed(bytes(document.output())).passages


def as_word(original):
    translations = [shouted(passage) for passage in original.passages]
    return docx.Document(io.BytesIO(original.write(translations, OutputOptions("pt", ".docx"))))


def test_headings_lists_tables_and_pictures_are_found(printed):
    original = reflowed(printed)
    assert original.passages[original.title] == "Sales contract"
    document = as_word(original)
    texts = [paragraph.text for paragraph in document.paragraphs]
    headings = [p.text for p in document.paragraphs if p.style.name.startswith("Heading")]
    assert headings == ["SALES CONTRACT", "DELIVERY", "PAYMENT"]
    assert "•\tTHE BOXES ARE DRY." in texts and len(document.inline_shapes) == 1
    assert [cell.text[:7] for row in document.tables[0].rows for cell in row.cells] == [
        *("PRODUCT", "DESCRIP", "PRICE"),
        *("CHAIR", "A SMALL", "49.95"),
        *("TABLE", "", "120"),
    ]
    assert texts.count("PRIVATE AND CONFIDENTIAL") == 1 and "PAGE 1" not in texts


async def test_a_pdf_comes_out_as_a_pdf_with_text(firefox, printed):
    pdf = pypdfium2.PdfDocument(await translated(firefox, printed, "a.pdf", layout="reflow"))
    text = pdf[0].get_textpage().get_text_range().lower()
    assert all(word in text for word in ("contrato", "vermelh", "49,95"))
    assert len(list(pdf.get_toc())) == 3


def test_a_heading_that_is_drawn_last_comes_first():
    document = blank()
    document.set_xy(60, 200)
    document.multi_cell(400, 14, PROSE, align="L")
    document.set_font("helvetica", "B", 18)
    document.text(60, 170, "Delivery")
    assert passages(document) == ["Delivery", PROSE]


def test_amounts_keep_their_columns_where_rows_have_gaps():
    document = blank()
    rows = [["Item", "Debit", "", "Note"], ["Rent", "", "90", "Late"], ["Fuel", "15", "", ""]]
    for column in reversed(range(4)):  # drawn a column at a time, from the right
        for index, row in enumerate(rows):
            document.text(60 + 110 * column, 300 + 15 * index, row[column])
    [table] = as_word(reflowed(bytes(document.output()))).tables
    assert [[cell.text.title() for cell in row.cells] for row in table.rows] == rows


def test_a_sentence_goes_on_over_columns_and_pages():
    document, text = blank(), " ".join([PROSE.replace(". The", ", and the")[4:-1]] * 70)
    with document.text_columns(ncols=2, gutter=20) as columns:
        columns.write(text)
    assert document.page > 1 and passages(document) == [text]


def test_a_short_stretch_of_columns_is_no_table():
    document, text = blank(), " ".join([PROSE.replace(". The", ", and the")[4:-1]] * 3)
    document.set_y(200)
    with document.text_columns(ncols=2, gutter=20, balance=True) as columns:
        columns.write(text)
    assert passages(document) == [text]


def test_a_browsers_running_head_stays_out_of_the_table_under_it():
    document, rows = blank(), [["B-310", "Base and cable"], ["F-1", "A new filter"]]
    document.text(60, 300, "These are all of the parts.")
    for page in range(2):
        for index, (code, name) in enumerate(rows * page):
            document.text(60, 38 + 20 * index, code)
            document.text(100, 38 + 20 * index, name)
        with document.local_context(font_size_pt=8):
            document.text(20, 22, "1/1/27, 10:12 PM")
            document.text(300, 22, "The guide")
        if not page:
            document.add_page()
    tables = as_word(reflowed(bytes(document.output()))).tables
    cells = [[cell.text for cell in row.cells] for table in tables for row in table.rows]
    assert cells == [["1/1/27, 10:12 PM", "THE GUIDE"], *([a, b.upper()] for a, b in rows)]


def test_small_digits_stay_raised_or_lowered():
    document, x = blank(), 60
    for text, size, y in (
        ("It costs $50", 11, 300),
        ("1", 9, 296),
        (" for CO", 11, 300),
        ("2", 9, 302),
    ):
        document.set_font_size(size)
        document.text(x, y, text)
        x += document.get_string_width(text)
    paragraph = as_word(reflowed(bytes(document.output()))).paragraphs[0]
    assert paragraph.text == "IT COSTS $50¹ FOR CO₂"


def test_a_page_that_unpacks_too_far_is_refused_and_a_picture_is_not(monkeypatch):
    monkeypatch.setattr(limits, "MAX_DRAWING_BYTES", 5000)
    document = blank()
    document.text(60, 400, "A picture")
    document.image(Image.new("RGB", (200, 200)))
    assert passages(document) == ["A picture"]
    document = blank()
    for _ in range(500):
        document.line(0, 0, 9, 9)
    with pytest.raises(LimitError, match="Unpacked, a page"):
        passages(document)


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_page_on_its_side_is_read_upright(degrees):
    document = blank()
    with document.rotation(degrees, 300, 400):
        document.set_xy(150, 300)
        document.multi_cell(300, 14, PROSE, align="L")
    assert passages(document) == [PROSE]


async def test_links_and_code_survive_and_scripts_do_not(firefox):
    document = blank()
    document.write_html(
        '<p>Read the <a href="https://example.com/a">rules</a>, run <code>make house</code> and '
        '<a href="javascript:run()">wait</a> for the long answer of the seller.</p>'
    )
    result = await translated(firefox, bytes(document.output()), "a.pdf", layout="reflow")
    assert re.findall(rb"/URI \((.*?)\)", result) == [b"https://example.com/a"]
    assert "make house" in pypdfium2.PdfDocument(result)[0].get_textpage().get_text_range()


def test_links_and_tables_keep_their_places_in_word(printed):
    """Both are made through private attributes of python-docx."""
    document = blank()
    document.write_html('<p>Read the <a href="https://example.com/a">rules</a> first.</p>')
    [link] = as_word(reflowed(bytes(document.output()))).paragraphs[0].hyperlinks
    assert (link.text, link.address) == ("RULES", "https://example.com/a")
    result = as_word(reflowed(printed))
    blocks = [getattr(block, "text", "the table") for block in result.iter_inner_content()]
    assert blocks.index("DELIVERY") < blocks.index("the table") < blocks.index("PAYMENT")


def test_a_script_that_needs_shaping_names_its_missing_library(monkeypatch):
    document = blank()
    document.text(60, 200, "Hello")
    original = reflowed(bytes(document.output()))
    monkeypatch.setitem(sys.modules, "uharfbuzz", None)
    output = OutputOptions("ar", ".pdf", lambda text, bold: [])
    with pytest.raises(ModuleNotFoundError, match="uharfbuzz"):
        original.write(["مرحبا"], output)


def test_a_chart_becomes_a_picture_with_its_words_listed():
    document = blank()
    document.set_fill_color(30, 90, 200)
    document.rect(90, 190, 300, 220)
    for index in range(3):
        document.rect(120 + 80 * index, 380 - 50 * index - 40, 50, 50 * index + 40, "F")
        document.text(95, 380 - 50 * index, str(index))
    document.text(200, 210, "Sales by month")
    result = as_word(reflowed(bytes(document.output())))
    assert len(result.inline_shapes) == 1
    assert [p.text for p in result.paragraphs if p.text] == ["SALES BY MONTH"]


def test_only_a_scanned_page_waits_for_ocr():
    document = blank()
    document.multi_cell(400, 14, PROSE)
    picture = pypdfium2.PdfDocument(bytes(document.output()))[0].render().to_pil()
    mixed = blank()
    mixed.text(60, 200, "A typed page")
    mixed.add_page()
    mixed.image(picture, 0, 0, mixed.w)
    original = reflowed(bytes(mixed.output()))
    assert original.scans == [1] and original.render(1).width == pytest.approx(1654, abs=2)
    original.add_scans([[ScannedParagraph(PROSE, 80, 400, 1200, 500, 30)]])
    assert original.passages == ["A typed page", PROSE]
