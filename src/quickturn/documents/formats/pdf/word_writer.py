"""Writes the reflowed document as a Word file, for those who want to edit it.

python-docx cannot make a link or insert a table, so this reaches its XML elements: `_p` of a
paragraph, `_r` of a run and `_tbl` of a table.
"""

import io
from collections.abc import Callable, Sequence
from typing import Any

import docx
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Pt, RGBColor

from quickturn.documents.formats.pdf.elements import (
    INDENT_PT,
    LINK_COLOUR,
    MARGIN_PT,
    Block,
    FontStyle,
    PdfFigure,
    PdfParagraph,
    PdfTable,
    Rect,
)
from quickturn.documents.formats.segments import OutputOptions
from quickturn.documents.formats.word import set_direction, set_language
from quickturn.text.languages import is_right_to_left


def write_word(
    blocks: Sequence[Block],
    paper: Rect,
    picture_of: Callable[[PdfFigure], io.BytesIO],
    output: OutputOptions,
) -> bytes:
    """Put the blocks in a document with pages of the size of `paper`, and return the file."""
    document = docx.Document()
    document.core_properties.author = ""
    document.core_properties.comments = ""
    section = document.sections[0]
    section.page_width = Pt(paper.width)
    section.page_height = Pt(paper.height)
    section.left_margin = Pt(MARGIN_PT)
    section.right_margin = Pt(MARGIN_PT)
    width = paper.width - 2 * MARGIN_PT
    # Appending searches the whole body each time, and inserting before a paragraph does not.
    end = document.add_paragraph()
    for block in blocks:
        paragraph = end.insert_paragraph_before()
        if isinstance(block, PdfParagraph):
            _fill_paragraph(paragraph, block)
        elif isinstance(block, PdfFigure):
            scale = min(1, width / block.rect.width, 0.8 * paper.height / block.rect.height)
            paragraph.add_run().add_picture(picture_of(block), Pt(scale * block.rect.width))
        else:
            table = _add_table(document, block, width)
            paragraph._p.addprevious(table._tbl)
    set_language(document.styles.element, output.language)
    set_direction(document.element, is_right_to_left(output.language))
    file = io.BytesIO()
    document.save(file)
    return file.getvalue()


def _add_table(document: Any, block: PdfTable, width_pt: float) -> Any:
    table = document.add_table(0, len(block.column_shares), "Table Grid")
    for column, share in zip(table.columns, block.column_shares, strict=True):
        column.width = Pt(share * width_pt)
    for row in block.rows:
        for cell, paragraphs in zip(table.add_row().cells, row, strict=True):
            for index, paragraph in enumerate(paragraphs):
                # A new cell comes with one paragraph.
                _fill_paragraph(cell.add_paragraph() if index else cell.paragraphs[0], paragraph)
    return table


def _fill_paragraph(paragraph: Any, block: PdfParagraph) -> None:
    if block.heading_level:
        paragraph._p.style = f"Heading{block.heading_level}"
    if block.centred:
        paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER
    if block.list_depth:
        paragraph.paragraph_format.left_indent = Pt(INDENT_PT * block.list_depth)
        paragraph.paragraph_format.first_line_indent = Pt(-INDENT_PT)
    if block.bullet:
        separator = "\t" if block.list_depth else " "
        _add_run(paragraph, block.bullet + separator, block.style, block.size_pt)
    for text, style in block.runs():
        _add_run(paragraph, text, style, block.size_pt)


def _add_run(paragraph: Any, text: str, style: FontStyle, size_pt: float) -> None:
    allowed_in_xml = "".join(letter for letter in text if letter >= " " or letter in "\t\n")
    run = paragraph.add_run(allowed_in_xml)
    # None leaves it to the paragraph's style, where False would turn it off.
    run.bold = style.bold or None
    run.italic = style.italic or None
    run.font.size = Pt(size_pt)
    if style.fixed_pitch:
        run.font.name = "Courier New"
    if style.web_link:
        run.underline = True
        run.font.color.rgb = RGBColor(*LINK_COLOUR)
        relationship = paragraph.part.relate_to(style.web_link, RELATIONSHIP_TYPE.HYPERLINK, True)
        link = OxmlElement("w:hyperlink", {qn("r:id"): relationship})
        paragraph._p.append(link)
        link.append(run._r)
