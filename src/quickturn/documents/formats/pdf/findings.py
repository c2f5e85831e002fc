"""What a PDF puts on the review list: text that cannot be read, or is left as it is."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from quickturn.documents.formats.pdf.elements import UNKNOWN, PdfParagraph, PdfShape, Rect
from quickturn.documents.formats.segments import SegmentedDocument
from quickturn.documents.images.findings import DOUBTFUL_BELOW, DOUBTFUL_READING
from quickturn.documents.images.scanned import ScannedParagraph
from quickturn.text.sentences import has_letters

OUTLINED_LETTERS = 6  # side by side, from which shapes are taken for a word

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


def report_outlines(document: SegmentedDocument, shapes: Sequence[PdfShape], place: str) -> None:
    """List a typed page on which some words seem to be drawn as shapes."""
    rows = defaultdict[int, list[Rect]](list)  # by what they stand on
    for kind, rect, _ in shapes:
        if kind == "drawing" and rect.height > 3 and rect.width < 2 * rect.height:
            rows[round(rect.bottom / 2)].append(rect)
    if any(_has_word(sorted(row)) for row in rows.values() if len(row) >= OUTLINED_LETTERS):
        reason = "They are shapes and not text, as in a logo, so they were not read."
        document.report("untranslated", reason, f"(outlined letters on {place})", place=place)


def _has_word(row: Sequence[Rect]) -> bool:
    """Whether a row of shapes has enough close together. Stars and cells are evenly apart."""
    gaps: set[float] = set()
    count = 1
    for last, rect in pairwise(row):
        if rect.right < last.right:  # a letter's hole
            continue
        gap = (rect.left - last.right) / max(rect.height, last.height)
        if -0.2 < gap < 0.8:
            count += 1
            gaps.add(round(gap, 2))
        else:
            count = 1
            gaps.clear()
        if count >= OUTLINED_LETTERS and len(gaps) > 2:
            return True
    return False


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
