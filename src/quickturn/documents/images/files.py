"""Decoding and encoding image files: their limits, orientation, depth, transparency and pages."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import pillow_heif
from PIL import Image, ImageOps, TiffImagePlugin

from quickturn.documents.messages import ImageFormat, ImageSource
from quickturn.models.ppocr import Pixels
from quickturn.runtime.errors import InputError, LimitError
from quickturn.runtime.files import read_start

MAX_BYTES = 50 << 20
MAX_PIXELS = 64_000_000  # of a page
MAX_PIXELS_IN_ALL = 400_000_000
MAX_SIDE_PX = 65_000
MAX_WEBP_SIDE_PX = 16_383
MAX_PAGES = 100

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)

# By Pillow's names. Only these decoders ever see a file.
_FORMATS: dict[str, ImageFormat] = {
    "PNG": "png", "JPEG": "jpeg", "WEBP": "webp", "TIFF": "tiff", "HEIF": "heic",
}  # fmt: skip
_SIGNATURES = (b"\x89PNG", b"\xff\xd8", b"II*\0", b"MM\0*")
_CONTAINER_BRANDS = (b"WEBP", b"heic", b"heix", b"mif1")  # from the eighth byte
_SAVE_OPTIONS: dict[ImageFormat, dict[str, Any]] = {
    "png": {"format": "PNG", "compress_level": 1},
    "jpeg": {"format": "JPEG", "quality": 92, "subsampling": 0},
    "webp": {"format": "WEBP", "quality": 90, "method": 2},
    "tiff": {"format": "TIFF", "compression": "tiff_adobe_deflate"},
    "heic": {"format": "HEIF", "quality": 70, "enc_params": {"preset": "ultrafast"}},
}


@dataclass(frozen=True)
class ImagePage:
    """The pixels of one page, as 8-bit RGB.

    A transparent image is laid on a backdrop that shows its text, and keeps a fourth channel.
    """

    pixels: Pixels
    backdrop: int = 255  # black or white

    @classmethod
    def from_image(cls, image: Image.Image) -> Self:
        """Convert a Pillow image of any mode."""
        if image.mode.startswith(("I", "F")):  # Pillow would clip 16 bits to 8
            levels = np.nan_to_num(np.asarray(image, np.float32)).clip(0)
            image = Image.fromarray((levels * (255 / (levels.max() or 1))).astype(np.uint8))
        if image.has_transparency_data:
            image = image if image.mode == "RGBA" else image.convert("RGBA")
            alpha = image.getchannel("A")
            if alpha.getextrema() != (255, 255):
                shades = np.array(image.convert("L").histogram(alpha))
                is_light = shades @ np.arange(256) > 140 * shades.sum()
                backdrop = 0 if is_light else 255
                flat = Image.new("RGBA", image.size, (backdrop,) * 4)
                flat.paste(image, mask=alpha)
                flat.putalpha(alpha)
                return cls(np.asarray(flat), backdrop)
        return cls(np.asarray(image if image.mode == "RGB" else image.convert("RGB")))

    @property
    def size(self) -> tuple[int, int]:
        """Its width and height."""
        return self.pixels.shape[1], self.pixels.shape[0]

    def to_image(self, *, transparent: bool) -> Image.Image:
        """Convert it to a Pillow image. With `transparent`, the backdrop is taken out again."""
        if self.pixels.shape[2] == 3 or not transparent:
            return Image.fromarray(self.pixels[..., :3])
        # Without the backdrop's share, the colours are premultiplied, which Pillow can undo.
        backdrop_share = ~self.pixels[..., 3:] & self.backdrop
        premultiplied = self.pixels.copy()
        premultiplied[..., :3] -= np.minimum(premultiplied[..., :3], backdrop_share)
        return Image.frombytes("RGBa", self.size, premultiplied.tobytes()).convert("RGBA")


class ImageFile:
    """An opened image file. Opening reads only its headers, and refuses one past a limit."""

    def __init__(self, source: ImageSource, name: str) -> None:
        """Errors call the file by its path, or by `name` if it is given as bytes."""
        if isinstance(source, bytes):
            self._name = name
            data = source
        else:
            self._name = str(source)
            data = read_start(Path(source), MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise LimitError(
                f"{self._name} is over the limit of {MAX_BYTES >> 20} MiB for an image."
            )
        is_known_format = data.startswith(_SIGNATURES) or data[8:12] in _CONTAINER_BRANDS
        with self._reporting_damage(is_known_format=is_known_format):
            self._image = Image.open(io.BytesIO(data), formats=list(_FORMATS))
            self.format = _FORMATS.get(self._image.format or "", "jpeg")  # phones' JPEGs are "MPO"
            self.sizes = self._page_sizes()
            # A phone's JPEG has further frames too, but they are maps of depth and brightness.
            has_frames = self.format not in ("tiff", "jpeg")
            self.unread_frames: int = getattr(self._image, "n_frames", 1) - 1 if has_frames else 0
        self._check_sizes()
        is_rgb = self._image.mode in ("RGB", "RGBA", "P")
        self.colour_profile: bytes | None = self._image.info.get("icc_profile") if is_rgb else None

    def page(self, index: int) -> ImagePage:
        """Decode a page and turn it upright. The last page closes the file."""
        with self._reporting_damage():
            if self.format == "tiff":
                self._image.seek(index)
            ImageOps.exif_transpose(self._image, in_place=True)
            page = ImagePage.from_image(self._image)
        if index == len(self.sizes) - 1:
            self._image.close()
        return page

    def _page_sizes(self) -> list[tuple[int, int]]:
        sizes = [self._image.size]
        while self.format == "tiff" and len(sizes) <= MAX_PAGES:
            try:
                self._image.seek(len(sizes))
            except EOFError:
                break
            sizes.append(self._image.size)
        return sizes

    def _check_sizes(self) -> None:
        for width, height in self.sizes:
            if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE_PX:
                raise self._too_large(f"{width:,} by {height:,} pixels")
        pixels = sum(width * height for width, height in self.sizes)
        if len(self.sizes) > MAX_PAGES or pixels > MAX_PIXELS_IN_ALL:
            raise LimitError(
                f"{self._name} is over the limit of {MAX_PAGES} pages, "
                f"or of {MAX_PIXELS_IN_ALL // 10**6} megapixels in all."
            )

    def _too_large(self, size: str) -> LimitError:
        limit = f"{MAX_PIXELS // 10**6} megapixels, and {MAX_SIDE_PX:,} pixels a side"
        return LimitError(f"{self._name} has {size}; the limit is {limit}.")

    @contextmanager
    def _reporting_damage(self, *, is_known_format: bool = True) -> Iterator[None]:
        try:
            yield
        except (Image.DecompressionBombError, Image.DecompressionBombWarning):
            raise self._too_large("too many pixels") from None
        except (MemoryError, ImportError):  # neither is the file's fault
            raise
        except Exception:  # each decoder has its own kinds
            if is_known_format:
                message = f"{self._name} is a corrupt or incomplete image."
                raise InputError(message, code="corrupt_file") from None
            message = f"{self._name} is not a PNG, JPEG, WebP, TIFF or HEIC image."
            raise InputError(message, code="unsupported_file") from None


def check_image(data: bytes, name: str) -> None:
    """Refuse a file whose headers show that it is no image, or is past a limit."""
    ImageFile(data, name)


class ImageWriter:
    """Encodes an image a page at a time. Of the original's metadata, it keeps only the colours."""

    def __init__(self, original: ImageFile, output_format: str | None) -> None:
        self.format = cast(ImageFormat, output_format or original.format)
        if self.format not in _SAVE_OPTIONS:
            raise InputError(f"The output format is one of {', '.join(_SAVE_OPTIONS)}.")
        if len(original.sizes) > 1 and self.format != "tiff":
            raise InputError(f"The image has {len(original.sizes)} pages, which only TIFF holds.")
        if self.format in ("webp", "heic") and max(original.sizes[0]) > MAX_WEBP_SIDE_PX:
            raise LimitError(
                f"Ask for PNG: {self.format} takes {MAX_WEBP_SIDE_PX:,} pixels a side."
            )
        self._options: dict[str, Any] = {
            **_SAVE_OPTIONS[self.format],
            "icc_profile": original.colour_profile,
        }
        self._file = io.BytesIO()
        self._tiff = None
        if self.format == "tiff":
            self._tiff = TiffImagePlugin.AppendingTiffWriter(self._file)

    def add(self, page: ImagePage) -> None:
        """Encode the next page."""
        image = page.to_image(transparent=self.format != "jpeg")
        image.save(self._tiff or self._file, **self._options)
        if self._tiff:
            self._tiff.newFrame()

    def data(self) -> bytes:
        """Return the file."""
        return self._file.getvalue()
