"""Writes the reflowed document as DOCX, for those who want to edit it."""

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
    Figure,
    Paragraph,
    Rect,
    Table,
)
from quickturn.documents.formats.segments import OutputOptions
from quickturn.documents.formats.word import set_direction, set_language
from quickturn.text.lines import is_right_to_left


def write_word(
    blocks: Sequence[Block],
    paper: Rect,
    picture: Callable[[Figure], io.BytesIO],
    target: OutputOptions,
) -> bytes:
    document, width = docx.Document(), paper.width - 2 * MARGIN_PT
    document.core_properties.author = document.core_properties.comments = ""
    section = document.sections[0]
    section.page_width, section.page_height = Pt(paper.width), Pt(paper.height)
    section.left_margin = section.right_margin = Pt(MARGIN_PT)
    # Appending searches the whole body each time, and inserting before a paragraph does not.
    end = document.add_paragraph()
    for block in blocks:
        paragraph = end.insert_paragraph_before()
        if isinstance(block, Paragraph):
            _fill(paragraph, block)
        elif isinstance(block, Figure):
            scale = min(1, width / block.rect.width, 0.8 * paper.height / block.rect.height)
            paragraph.add_run().add_picture(picture(block), Pt(scale * block.rect.width))
        else:
            paragraph._p.addprevious(_table(document, block, width))
    set_language(document.styles.element, target.language)
    set_direction(document.element, is_right_to_left(target.language))
    document.save(file := io.BytesIO())
    return file.getvalue()


def _table(document: Any, block: Table, width_pt: float) -> Any:
    table = document.add_table(0, len(block.shares), "Table Grid")
    for column, share in zip(table.columns, block.shares, strict=True):
        column.width = Pt(share * width_pt)
    for row in block.rows:
        for cell, paragraphs in zip(table.add_row().cells, row, strict=True):
            for index, paragraph in enumerate(paragraphs):
                _fill(cell.add_paragraph() if index else cell.paragraphs[0], paragraph)
    return table._tbl


def _fill(paragraph: Any, block: Paragraph) -> None:
    if block.level:
        paragraph._p.style = f"Heading{block.level}"
    if block.centred:
        paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER
    if block.depth:
        paragraph.paragraph_format.left_indent = Pt(INDENT_PT * block.depth)
        paragraph.paragraph_format.first_line_indent = Pt(-INDENT_PT)
    bullet = [(block.bullet + ("\t" if block.depth else " "), block.look)] if block.bullet else []
    for text, look in (*bullet, *block.runs()):
        run = paragraph.add_run("".join(c for c in text if c >= " " or c in "\t\n"))
        run.bold, run.italic = look.bold or None, look.italic or None
        run.font.size = Pt(block.size_pt)
        if look.fixed_pitch:
            run.font.name = "Courier New"
        if look.link:
            run.underline, run.font.color.rgb = True, RGBColor(*LINK_COLOUR)
            name = paragraph.part.relate_to(look.link, RELATIONSHIP_TYPE.HYPERLINK, True)
            paragraph._p.append(link := OxmlElement("w:hyperlink", {qn("r:id"): name}))
            link.append(run._r)
