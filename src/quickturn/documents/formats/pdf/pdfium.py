"""What is asked of PDFium: whether a file opens, how a page looks, and what a font's codes mean."""

import ctypes
import math
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import pypdfium2
import pypdfium2.raw as raw

from quickturn.documents.formats import limits
from quickturn.documents.formats.pdf.elements import UNKNOWN, Rect

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_RENDERED_PIXELS = 8_000_000  # A3 at 200 dpi

_LOCK = threading.RLock()  # it is not safe in two threads, even on different files
_HYPHEN_AT_LINE_END = (2, 0xFFFE)


@contextmanager
def opened(data: bytes) -> Iterator[pypdfium2.PdfDocument]:
    """Open a file for one use. The garbage collector would close it without the lock."""
    pdf = None
    try:
        with _LOCK:
            pdf = pypdfium2.PdfDocument(data)
        yield pdf
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise limits.encrypted() from None
        raise limits.corrupt("it is not a whole PDF") from None
    finally:
        with _LOCK:
            if pdf is not None:
                pdf.close()


def count_pages(data: bytes) -> int:
    """Return how many pages a file says it has, or raise the reason why it does not open."""
    with opened(data) as pdf, _LOCK:
        return len(pdf)


def pixels_per_point(rect: Rect, dpi: int) -> float:
    """Return the scale at which `render` draws an area."""
    return min(dpi / 72, math.sqrt(MAX_RENDERED_PIXELS / max(rect.area, 1)))


def render(
    pdf: pypdfium2.PdfDocument, number: int, angle: int, whole: Rect, area: Rect, dpi: int
) -> "Image":
    """Draw an area of a page without its annotations, turned clockwise by `angle`."""
    crop = (area.left, whole.bottom - area.bottom, whole.right - area.right, area.top)
    scale = pixels_per_point(area, dpi)
    with _LOCK, closing(pdf[number]) as page:
        rotation = (angle - page.get_rotation()) % 360
        with closing(page.render(scale, rotation, crop, draw_annots=False)) as bitmap:
            image: Image = bitmap.to_pil().convert("RGB")
            return image


def read_specimen(data: bytes, row_pt: float) -> tuple[dict[int, str], list[tuple[float, float]]]:
    """Return the text on each row of a one-page file, and the origin of each of its objects."""
    with opened(data) as pdf, _LOCK, closing(pdf[0]) as page, closing(page.get_textpage()) as text:
        rows: dict[int, str] = {}
        x = ctypes.c_double()
        y = ctypes.c_double()
        for index in range(text.count_chars()):
            if raw.FPDFText_IsGenerated(text.raw, index):
                continue
            raw.FPDFText_GetCharOrigin(text.raw, index, x, y)
            code = raw.FPDFText_GetUnicode(text.raw, index)
            letter = UNKNOWN
            if code in _HYPHEN_AT_LINE_END and raw.FPDFText_IsHyphen(text.raw, index):
                letter = "-"
            elif 8 < code < 0x110000 and not raw.FPDFText_HasUnicodeMapError(text.raw, index):
                letter = chr(code)
            if math.isfinite(y.value):
                row = round(y.value / row_pt)
                rows[row] = rows.get(row, "") + letter
        origins = []
        matrix = raw.FS_MATRIX()
        for index in range(raw.FPDFPage_CountObjects(page.raw)):
            raw.FPDFPageObj_GetMatrix(raw.FPDFPage_GetObject(page.raw, index), matrix)
            origins.append((matrix.e, matrix.f))
        return rows, origins
