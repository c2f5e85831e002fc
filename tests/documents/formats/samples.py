"""Documents with one of everything, and ways to put a file through its format."""

import io
import re
import shutil
import subprocess
import zipfile
from functools import partial

import docx
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from docx.shared import Cm
from lxml import etree
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.chart import BarChart, Reference
from openpyxl.comments import Comment
from openpyxl.worksheet.table import Table
from PIL import Image, ImageDraw

from quickturn.documents.formats import OutputOptions, open_file
from quickturn.documents.images.typesetting import find_fonts
from quickturn.translation.messages import Options

PROSE = (
    "The seller delivers the goods to the warehouse of the buyer within thirty days. The buyer "
    "inspects every box on the day that it arrives, and tells the seller about any damage in "
    "writing."
)


def shouted(passage, format="html"):
    """Stands in for a translation where a test must know each letter of the result."""
    if format == "text":
        return passage.upper()
    return re.sub(r"(<[^>]*>|&#?\w+;)|[^<&]+", lambda m: m[1] or m[0].upper(), passage)


def rewritten(data, name, change=None, language="pt"):
    original = open_file(data.encode() if isinstance(data, str) else data, name)
    change = change or partial(shouted, format=original.format)
    target = OutputOptions(language, original.suffixes[0])
    written = original.write([change(passage) for passage in original.passages], target)
    return written.decode("utf-8-sig") if isinstance(data, str) else written


async def translated(engine, data, name, suffix=None, **fields):
    """From English to Portuguese."""
    original = open_file(data, name, **fields)
    options = Options("pt", "en", original.format)
    results = await engine.translation.translate(original.passages, options)
    fonts = partial(find_fonts, engine.models, language="pt")
    target = OutputOptions("pt", suffix or original.suffixes[0], fonts)
    return original.write([result.text for result in results], target)


def converted(folder, kind, files):
    """Each of `files`, by name, as LibreOffice saves it."""
    if not shutil.which("soffice"):
        pytest.skip("LibreOffice is not installed")
    for name, data in files.items():
        (folder / name).write_bytes(data)
    profile = f"-env:UserInstallation={(folder.parent / 'office').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", kind, "--outdir", "out", *files]
    subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=300)
    return {n: (folder / "out" / n).with_suffix(f".{kind}").read_bytes() for n in files}


def part(data, name):
    return etree.fromstring(zipfile.ZipFile(io.BytesIO(data)).read(name))


def with_part(data, name, content):
    source, output = zipfile.ZipFile(io.BytesIO(data)), io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        for other in {*source.namelist(), name}:
            archive.writestr(other, content if other == name else source.read(other))
    return output.getvalue()


def saved(document):
    document.save(file := io.BytesIO())
    return file.getvalue()


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def field(instruction, result):
    begin, separate, end = (
        f'<w:r><w:fldChar w:fldCharType="{step}"/></w:r>' for step in ("begin", "separate", "end")
    )
    return f"{begin}<w:r><w:instrText>{instruction}</w:instrText></w:r>{separate}{result}{end}"


def add_xml(holder, content):
    holder.add_paragraph()._p.extend(parse_xml(f"<w:p {nsdecls('w', 'm')}>{content}</w:p>"))


def word_file(*paragraphs):
    document = docx.Document()
    for content in paragraphs:
        add_xml(document, content)
    return saved(document)


def contract():
    document = docx.Document()
    section = document.sections[0]
    section.header.paragraphs[0].text = "Private and confidential"
    add_xml(section.footer, run("Page ") + field("PAGE", run("1")))
    document.add_heading("Sales contract", 0)
    paragraph = document.add_paragraph("Please press the ")
    paragraph.add_run("red").bold = True
    paragraph.add_run(" button before you ")
    commented = paragraph.add_run("open the door")
    paragraph.add_run(".")
    document.add_comment(commented, "Which door is this?", author="Buyer")
    link = field('HYPERLINK "https://example.com/terms"', run("our rules", '<w:u w:val="single"/>'))
    add_xml(document, run("Read ") + link + run(" before you pay."))
    add_xml(
        document,
        run("The price is ")
        + '<w:del w:id="7" w:author="Seller"><w:r><w:delText>low</w:delText></w:r></w:del>'
        + f'<w:ins w:id="8" w:author="Seller">{run("high")}</w:ins>{run(" this year.")}',
    )
    document.add_heading("Delivery", 1)
    for item in ("The boxes are dry.", "The truck is clean."):
        document.add_paragraph(item, "List Bullet")
    rows = [
        ("Product", "Description", "Price"),
        ("Chair", "A small wooden chair that the children can carry to the garden", "49.95"),
        ("Table", "", "120"),
    ]
    table = document.add_table(3, 3, "Table Grid")
    for row, texts in zip(table.rows, rows, strict=True):
        for cell, text in zip(row.cells, texts, strict=True):
            cell.text = text
    document.add_paragraph()
    image = Image.new("RGB", (300, 120), "teal")
    ImageDraw.Draw(image).ellipse((100, 10, 200, 110), "orange")
    image.save(picture := io.BytesIO(), "PNG")
    document.add_picture(picture, Cm(6))._inline.docPr.set("descr", "An orange circle")
    document.add_heading("Payment", 1)
    document.add_paragraph(" ".join([PROSE] * 12))
    return saved(document)


def orders():
    book = openpyxl.Workbook()
    sheet = book.active
    for row in (
        ("Product", "Amount", "State", "Note"),
        ("Chair", 3, "Paid", "The box is broken"),
        ("Table", 5, "Waiting", None),
        ("Window", 7, "Paid", "First line\nSecond line"),
    ):
        sheet.append(row)
    sheet["D3"] = CellRichText("Press the ", TextBlock(InlineFont(b=True), "red"), " button")
    sheet["A6"], sheet["B6"] = "Total", '=SUMIF(C2:C4,"Paid",B2:B4)'
    sheet["B7"] = "=SUM(Orders[Amount])"
    sheet["A2"].comment = Comment("Ask the customer", "Seller")
    sheet.add_table(Table(displayName="Orders", ref="A1:D4"))
    sheet.oddFooter.center.text = "Page &P of the report"
    chart = BarChart()
    chart.title = "Sales this year"
    chart.add_data(Reference(sheet, 2, 1, 2, 4), titles_from_data=True)
    chart.set_categories(Reference(sheet, 1, 2, 1, 4))
    sheet.add_chart(chart, "A9")
    return saved(book)


def slides():
    """Two slides, the one that was made last shown first."""
    presentation = pptx.Presentation()
    slide = presentation.slides.add_slide(presentation.slide_layouts[1])
    slide.shapes.title.text = "Our shop"
    paragraph = slide.placeholders[1].text_frame.paragraphs[0]
    paragraph.add_run().text = "See "
    link = paragraph.add_run()
    link.text = "our whole catalogue"
    link.hyperlink.address = "https://shop.example"
    slide.notes_slide.notes_text_frame.text = "Speak slowly"
    slide = presentation.slides.add_slide(presentation.slide_layouts[5])
    slide.shapes.title.text = "Prices"
    slide.shapes.add_table(1, 2, 0, Cm(5), Cm(9), Cm(2)).table.cell(0, 0).text = "Chair"
    order = presentation.element.find("{*}sldIdLst")
    order.append(order[0])
    return saved(presentation)


def book():
    parts = {
        "mimetype": "application/epub+zip",
        "META-INF/container.xml": '<container><rootfile full-path="book/content.opf"/></container>',
        "book/content.opf": """<package version="2.0"><metadata><identifier>urn:a</identifier>
            <title>The shop</title><language>en</language>
            <description>&lt;p>A tale&lt;/p></description></metadata><manifest>
            <item id="a" href="chapter%201.xhtml" media-type="application/xhtml+xml"/>
            <item id="b" href="toc.ncx" media-type="application/x-dtbncx+xml"/></manifest>
            <spine><itemref idref="a"/></spine></package>""",
        "book/toc.ncx": """<!DOCTYPE ncx SYSTEM "ncx.dtd">
            <ncx><navLabel><text>Chapter one</text></navLabel></ncx>""",
        "book/chapter 1.xhtml": """<html><head><title/></head><body>
            <p>It was <a href="#a" id="a">late</a> &amp; dark.</p>
            <svg><text>North</text></svg></body></html>""",
    }
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return file.getvalue()
