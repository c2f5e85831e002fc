"""Translates a scanned page as an image is: its words are painted over and set again.

The new paint lies over the page as a picture with holes, so the rest keeps its own resolution. The
translations are real text, which can be selected and searched.
"""

import io
from collections.abc import Mapping

import cv2
import numpy as np
from pikepdf import Name, Pdf, Stream
from PIL import Image

from quickturn.documents.formats.inline import Inline
from quickturn.documents.formats.pdf.elements import FontStyle
from quickturn.documents.formats.pdf.embedding import TextFonts
from quickturn.documents.formats.pdf.setting import SetLine, SetText, Text
from quickturn.documents.formats.pdf.syntax import Matrix, written
from quickturn.documents.images.drawing import Placement, place_translations
from quickturn.documents.images.layout import PrintedParagraph
from quickturn.documents.images.scanned import ScannedParagraph
from quickturn.documents.images.typesetting import ASCENT_EMS, FontFinder
from quickturn.models.ppocr import Pixels

JPEG_QUALITY = 85


def repaint(
    pdf: Pdf,
    image: Image.Image,
    translations: Mapping[ScannedParagraph, str],
    find_fonts: FontFinder,
) -> tuple[Stream, list[Placement]]:
    """Return the picture that covers the words that change, and where their translations go."""
    original = np.asarray(image)
    erased = original.copy()
    printed = {PrintedParagraph.from_scanned(found): text for found, text in translations.items()}
    placements = place_translations(erased, printed, find_fonts)
    return _picture(pdf, erased, (erased != original).any(axis=2)), placements


def _picture(pdf: Pdf, pixels: Pixels, is_shown: np.ndarray) -> Stream:
    rows, columns = is_shown.shape
    common = {"Type": Name.XObject, "Subtype": Name.Image, "Width": columns, "Height": rows}
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=JPEG_QUALITY)
    picture = pdf.make_stream(file.getvalue(), Filter=Name.DCTDecode, **common)
    picture.ColorSpace = Name.DeviceRGB
    picture.BitsPerComponent = 8
    # Readers scale the page and this differently, so it reaches a little beyond what changed.
    grown = cv2.dilate(is_shown.astype(np.uint8), np.ones((5, 5), np.uint8))
    stencil = np.packbits(grown == 0, axis=1).tobytes()
    picture.Mask = pdf.make_stream(stencil, ImageMask=True, BitsPerComponent=1, **common)
    return picture


def set_placement(placement: Placement, fonts: TextFonts, pixels_to_page: Matrix) -> bytes:
    """Return the instructions that show a translation inside a text object."""
    layout = placement.layout
    paint = b"%b rg" % written(*(level / 255 for level in placement.paragraph.style.colour))
    style = FontStyle(bold=placement.bold, paint=paint)
    (a, b), (c, d) = placement.rect.axes.tolist()
    to_page = Matrix(a, b, c, d, *placement.rect.corners[0].tolist()).then(pixels_to_page)
    parts = []
    for index, line in enumerate(layout.lines):
        text = Text([Inline("text", line)], style, layout.size_px, fonts)
        natural = sum(word.advance for word in text.words)
        width = min(natural, layout.width)  # it was measured with kerning
        left = (layout.width - width) * placement.alignment
        baseline = layout.size_px * (ASCENT_EMS + index * layout.leading)
        lines = [SetLine(text.words, left, baseline, width)]
        parts.append(
            SetText(text, lines, 1, width / natural if natural else 1).instructions(to_page)
        )
    return b"\n".join(parts)
