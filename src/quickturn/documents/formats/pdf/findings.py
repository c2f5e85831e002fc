"""What a PDF puts on the review list: text that cannot be read, or is left as it is."""

import re
from collections.abc import Sequence

from quickturn.documents.formats.pdf.elements import UNKNOWN, PdfParagraph
from quickturn.documents.formats.segments import SegmentedDocument
from quickturn.documents.images.findings import DOUBTFUL_BELOW, DOUBTFUL_READING
from quickturn.documents.images.scanned import ScannedParagraph
from quickturn.text.sentences import has_letters

_UNKNOWN_IN_WORD = re.compile(rf"[a-z]{UNKNOWN}|{UNKNOWN}[a-z]|{UNKNOWN}{{3}}")


def report_unread(document: SegmentedDocument, paragraph: PdfParagraph, place: str) -> None:
    """List the code in a paragraph, and letters that its font does not name."""
    text = paragraph.text
    if paragraph.style.maths or not (has_letters(text) or UNKNOWN * 3 in text):
        return
    if _UNKNOWN_IN_WORD.search(text):
        reason = "Its font does not say which letters some of its signs are. They were kept."
        document.report("in_doubt", reason, text, place=place)
    for inline, (_, style) in zip(paragraph.inlines, paragraph.runs(), strict=True):
        if inline.kind == "atom" and style.fixed_pitch and has_letters(inline.text):
            document.report("untranslated", "It is set as code.", inline.text, place=place)


def report_doubtful_scan(
    document: SegmentedDocument, paragraphs: Sequence[ScannedParagraph], place: str
) -> None:
    """List what OCR was not sure of on a page, or that it found nothing there."""
    for paragraph in paragraphs:
        if any(line.confidence < DOUBTFUL_BELOW for line in paragraph.lines):
            document.report("in_doubt", DOUBTFUL_READING, paragraph.text, place=place)
    if not paragraphs:
        reason = "The page is a picture, in which no text could be read."
        document.report("in_doubt", reason, f"({place})", place=place)
