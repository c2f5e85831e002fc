"""Sentences as a file of each format, and the text of such a file."""

import csv
import io
import re
import textwrap
from collections.abc import Callable, Sequence
from typing import NamedTuple

import openpyxl
import pypdfium2
from fpdf import FPDF
from PIL import Image, ImageDraw

from benchmarks import contracts

_LINE_PX, _LINE_COLUMNS = 36, 60


class Format(NamedTuple):
    write: Callable[[Sequence[str]], bytes]
    read: Callable[[bytes], str] = bytes.decode


def paragraphs(sentences: Sequence[str]) -> list[str]:
    step = contracts.SENTENCES_A_PARAGRAPH
    return [" ".join(sentences[at : at + step]) for at in range(0, len(sentences), step)]


def html_body(sentences: Sequence[str]) -> str:
    return "\n".join(f"<p>{_stressed(p, '<b>', '</b>')}</p>" for p in paragraphs(sentences))


def without_tags(markup: str) -> str:
    return re.sub("<.*?>", "", markup)


def _stressed(paragraph: str, opening: str, closing: str) -> str:
    first, second, third, rest = paragraph.split(" ", 3)
    return f"{first} {second} {opening}{third}{closing} {rest}"


def _markdown(sentences: Sequence[str]) -> bytes:
    return "\n\n".join(_stressed(p, "**", "**") for p in paragraphs(sentences)).encode()


def _subtitles(sentences: Sequence[str]) -> bytes:
    def clock(seconds: int) -> str:
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02},000"

    cues = (
        f"{number}\n{clock(5 * number)} --> {clock(5 * number + 4)}\n{sentence}\n"
        for number, sentence in enumerate(sentences, 1)
    )
    return "\n".join(cues).encode()


def _table(sentences: Sequence[str]) -> bytes:
    csv.writer(file := io.StringIO()).writerows(enumerate(sentences))
    return file.getvalue().encode()


def _workbook(sentences: Sequence[str]) -> bytes:
    book = openpyxl.Workbook()
    for row in enumerate(sentences):
        book.worksheets[0].append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def _workbook_text(data: bytes) -> str:
    return " ".join(
        str(row[1]) for row in openpyxl.load_workbook(io.BytesIO(data)).worksheets[0].values
    )


def _pdf(sentences: Sequence[str]) -> bytes:
    (pdf := FPDF()).add_page()
    pdf.set_font("Helvetica", size=11)
    for paragraph in paragraphs(sentences):
        pdf.multi_cell(0, 6, paragraph, align="L")
        pdf.ln(6)
    return bytes(pdf.output())


def _pdf_text(data: bytes) -> str:
    text = " ".join(page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(data))
    return re.sub(r"-\s+|\ufffe", "-", text)  # a line may break after the hyphen of an id


def picture(sentences: Sequence[str]) -> bytes:
    text = "\n\n".join(textwrap.fill(sentence, _LINE_COLUMNS) for sentence in sentences)
    image = Image.new("RGB", (900, _LINE_PX * (text.count("\n") + 3)), "white")
    for number, line in enumerate(text.splitlines(), 1):
        ImageDraw.Draw(image).text((30, _LINE_PX * number), line, "black", font_size=26)
    image.save(file := io.BytesIO(), "png")
    return file.getvalue()


FORMATS = {
    "txt": Format(lambda sentences: "\n\n".join(paragraphs(sentences)).encode()),
    "md": Format(_markdown),
    "html": Format(
        lambda sentences: f"<html><body>{html_body(sentences)}</body></html>".encode(),
        lambda data: without_tags(data.decode()),
    ),
    "srt": Format(_subtitles),
    "csv": Format(_table),
    "docx": Format(
        lambda sentences: contracts.word_file(paragraphs(sentences)),
        lambda data: " ".join(contracts.texts_of(data)),
    ),
    "xlsx": Format(_workbook, _workbook_text),
    "pdf": Format(_pdf, _pdf_text),
}
