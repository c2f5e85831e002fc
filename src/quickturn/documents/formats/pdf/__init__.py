"""PDF. A file keeps its pages and only its words change, or else it is set again in one column.

`content` runs a page's instructions, and `page`, `lines` and `layout` group the glyphs into
paragraphs. `in_place` then removes each and sets its translation there, or `reflowed` joins the
pages into one flow.
"""

from quickturn.documents.formats.pdf.source import SourcePdf
from quickturn.documents.formats.segments import InputFile, SegmentedDocument


def open_document(file: InputFile) -> SegmentedDocument:
    """Open a .pdf file."""
    source = SourcePdf(file.data)
    if file.layout == "reflow" or file.output_suffix == ".docx":
        from quickturn.documents.formats.pdf.reflowed import ReflowedPdf

        return ReflowedPdf(source)
    from quickturn.documents.formats.pdf.in_place import InPlacePdf

    return InPlacePdf(source, file.target)
