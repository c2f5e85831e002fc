"""Image files in and out: their limits, orientation, depth, transparency and pages."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import pillow_heif
from PIL import Image, ImageOps, TiffImagePlugin

from quickturn.documents.messages import ImageFormat, ImageSource
from quickturn.models.ppocr import Pixels
from quickturn.runtime.errors import InputError, LimitError, QuickturnError
from quickturn.runtime.files import read_start

MAX_BYTES = 50 << 20
MAX_PIXELS = 64_000_000  # of a page
MAX_SIDE_PX = 65_000
MAX_PAGES, MAX_PIXELS_IN_ALL = 100, 400_000_000
MAX_WEBP_SIDE_PX = 16_383

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)

# By Pillow's names. Only these decoders ever see a file.
_FORMATS: dict[str, ImageFormat] = {
    "PNG": "png", "JPEG": "jpeg", "WEBP": "webp", "TIFF": "tiff", "HEIF": "heic",
}  # fmt: skip
_SIGNATURES = (b"\x89PNG", b"\xff\xd8", b"II*\0", b"MM\0*"), (b"WEBP", b"heic", b"heix", b"mif1")
_SAVING: dict[ImageFormat, dict[str, Any]] = {
    "png": {"format": "PNG", "compress_level": 1},
    "jpeg": {"format": "JPEG", "quality": 92, "subsampling": 0},
    "webp": {"format": "WEBP", "quality": 90, "method": 2},
    "tiff": {"format": "TIFF", "compression": "tiff_adobe_deflate"},
    "heic": {"format": "HEIF", "quality": 70, "enc_params": {"preset": "ultrafast"}},
}


@dataclass(frozen=True)
class ImagePage:
    """A transparent image is laid on a backdrop that shows its ink, and keeps a fourth channel."""

    pixels: Pixels
    backdrop: int = 255

    @classmethod
    def of(cls, image: Image.Image) -> "ImagePage":
        if image.mode.startswith(("I", "F")):  # Pillow would clip 16 bits to 8
            levels = np.nan_to_num(np.asarray(image, np.float32)).clip(0)
            image = Image.fromarray((levels * (255 / (levels.max() or 1))).astype(np.uint8))
        if image.has_transparency_data:
            image = image if image.mode == "RGBA" else image.convert("RGBA")
            if (alpha := image.getchannel("A")).getextrema() != (255, 255):
                shades = np.array(image.convert("L").histogram(alpha))
                backdrop = 0 if shades @ np.arange(256) > 140 * shades.sum() else 255
                flat = Image.new("RGBA", image.size, (backdrop,) * 4)
                flat.paste(image, mask=alpha)
                flat.putalpha(alpha)
                return cls(np.asarray(flat), backdrop)
        return cls(np.asarray(image if image.mode == "RGB" else image.convert("RGB")))

    def image(self, *, transparent: bool) -> Image.Image:
        if self.pixels.shape[2] == 3 or not transparent:
            return Image.fromarray(self.pixels[..., :3])
        # Without the backdrop's share, the colours are premultiplied, which Pillow can undo.
        lifted, share = self.pixels.copy(), ~self.pixels[..., 3:] & self.backdrop
        lifted[..., :3] -= np.minimum(lifted[..., :3], share)
        return Image.frombytes("RGBa", lifted.shape[1::-1], lifted.tobytes()).convert("RGBA")


class ImageFile:
    """Opening one reads only its headers, so a file past a limit is refused at once."""

    def __init__(self, source: ImageSource, name: str) -> None:
        self._name = name = name if isinstance(source, bytes) else str(source)
        data = source if isinstance(source, bytes) else read_start(Path(source), MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise LimitError(f"{name} is over the limit of {MAX_BYTES >> 20} MiB for an image.")
        with self._decoding(known=data.startswith(_SIGNATURES[0]) or data[8:12] in _SIGNATURES[1]):
            self._image = Image.open(io.BytesIO(data), formats=list(_FORMATS))
            self.format = _FORMATS.get(self._image.format or "", "jpeg")  # phones' JPEGs are "MPO"
            self.sizes = self._measure()
        rgb = self._image.mode in ("RGB", "RGBA", "P")
        self.profile: bytes | None = self._image.info.get("icc_profile") if rgb else None

    def page(self, index: int) -> ImagePage:
        with self._decoding():
            if self.format == "tiff":
                self._image.seek(index)
            ImageOps.exif_transpose(self._image, in_place=True)
            page = ImagePage.of(self._image)
        if index == len(self.sizes) - 1:
            self._image.close()
        return page

    def _measure(self) -> list[tuple[int, int]]:
        sizes = [self._image.size]
        while self.format == "tiff" and len(sizes) <= MAX_PAGES:
            try:
                self._image.seek(len(sizes))
            except EOFError:
                break
            sizes.append(self._image.size)
        for width, height in sizes:
            if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE_PX:
                raise self._too_large(f"{width:,} by {height:,} pixels")
        if len(sizes) > MAX_PAGES or sum(w * h for w, h in sizes) > MAX_PIXELS_IN_ALL:
            raise LimitError(
                f"{self._name} is over the limit of {MAX_PAGES} pages, "
                f"or of {MAX_PIXELS_IN_ALL // 10**6} megapixels in all."
            )
        return sizes

    def _too_large(self, size: str) -> LimitError:
        limit = f"{MAX_PIXELS // 10**6} megapixels, and {MAX_SIDE_PX:,} pixels a side"
        return LimitError(f"{self._name} has {size}; the limit is {limit}.")

    @contextmanager
    def _decoding(self, *, known: bool = True) -> Iterator[None]:
        try:
            yield
        except (Image.DecompressionBombError, Image.DecompressionBombWarning):
            raise self._too_large("too many pixels") from None
        except (QuickturnError, MemoryError):
            raise
        except Exception:  # each decoder has its own kinds
            if known:
                message = f"{self._name} is a corrupt or incomplete image."
                raise InputError(message, code="corrupt_file") from None
            message = f"{self._name} is not a PNG, JPEG, WebP, TIFF or HEIC image."
            raise InputError(message, code="unsupported_file") from None


def check_image(data: bytes, name: str) -> None:
    ImageFile(data, name)


class ImageWriter:
    """Takes a page at a time. Of the original's metadata, only the colour profile is kept."""

    def __init__(self, original: ImageFile, output_format: str | None) -> None:
        self.format = cast(ImageFormat, output_format or original.format)
        if self.format not in _SAVING:
            raise InputError(f"The output format is one of {', '.join(_SAVING)}.")
        if len(original.sizes) > 1 and self.format != "tiff":
            raise InputError(f"The image has {len(original.sizes)} pages, which only TIFF holds.")
        if self.format in ("webp", "heic") and max(original.sizes[0]) > MAX_WEBP_SIDE_PX:
            raise LimitError(
                f"Ask for PNG: {self.format} takes {MAX_WEBP_SIDE_PX:,} pixels a side."
            )
        self._options: dict[str, Any] = _SAVING[self.format] | {"icc_profile": original.profile}
        self._file = io.BytesIO()
        self._pages = (
            TiffImagePlugin.AppendingTiffWriter(self._file) if self.format == "tiff" else None
        )

    def add(self, page: ImagePage) -> None:
        image = page.image(transparent=self.format != "jpeg")
        image.save(self._pages or self._file, **self._options)
        if self._pages:
            self._pages.newFrame()

    def data(self) -> bytes:
        return self._file.getvalue()
