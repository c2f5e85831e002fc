import struct
import warnings
import zlib
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from quickturn.documents.images.files import (
    MAX_BYTES,
    ImageFile,
    ImagePage,
    ImageWriter,
    check_image,
)
from quickturn.runtime.errors import InputError, LimitError
from tests.pictures import notice, opened, saved

KINDS = {"PNG": "png", "JPEG": "jpeg", "WEBP": "webp", "TIFF": "tiff", "HEIF": "heic"}


def pixels_of(data):
    return ImageFile(data, "x").page(0).pixels


def is_like(pixels, image):
    return pixels.shape == np.shape(image) and abs(pixels - np.asarray(image, int)).mean() < 3


@pytest.mark.parametrize("kind", KINDS)
def test_each_format_is_turned_upright_once_and_written_back_without_metadata(kind):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "a phone"
    file = ImageFile(saved(notice().rotate(90, expand=True), kind, exif=exif.tobytes()), "x")
    (writer := ImageWriter(file, None)).add(file.page(0))
    assert writer.format == KINDS[kind]
    assert is_like(pixels_of(writer.data()), notice())
    assert b"a phone" not in writer.data()


@pytest.mark.parametrize("mode", ["L", "P", "CMYK", "LA", "I;16"])
def test_every_depth_gives_the_same_pixels(mode):
    grey = notice("L", 200, 40)
    grey.putpixel((0, 0), 255)
    deep = Image.fromarray(np.asarray(grey, np.uint16) * 257)
    image = deep if mode == "I;16" else grey.convert(mode)
    assert is_like(pixels_of(saved(image, "TIFF")), grey.convert("RGB"))


@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (200, 30, 90)])
def test_transparency_survives_the_backdrop(colour):
    image = Image.new("RGBA", (3, 1), (*colour, 255))
    image.putpixel((1, 0), (*colour, 128))
    image.putpixel((2, 0), (0, 0, 0, 0))
    assert (
        abs(
            np.asarray(ImagePage.from_image(image).to_image(transparent=True), int)
            - np.asarray(image)
        ).max()
        < 4
    )


def test_the_colour_profile_is_kept():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    file = ImageFile(saved(notice(), icc_profile=profile), "x")
    (writer := ImageWriter(file, "jpeg")).add(file.page(0))
    assert opened(writer.data()).info["icc_profile"] == profile


@pytest.mark.parametrize("size", [(8100, 8100), (20_000, 20_000), (70_000, 10)])
def test_too_many_pixels_are_refused_from_the_header(size):
    data = saved(Image.new("L", (1, 1)))
    header = b"IHDR" + struct.pack(">II", *size) + data[24:29]
    with pytest.raises(LimitError, match=r"big\.png .* 64 megapixels"):
        check_image(
            data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:], "big.png"
        )


def test_too_many_bytes_or_pages_are_refused():
    with pytest.raises(LimitError, match="50 MiB"):
        check_image(bytes(MAX_BYTES + 1), "x")
    dot = Image.new("1", (8, 8))
    with pytest.raises(LimitError, match="100 pages"):
        check_image(saved(dot, "TIFF", save_all=True, append_images=[dot] * 100), "x")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("kept", [0.01, 0.6])
def test_a_file_that_is_cut_short_is_called_corrupt(kind, kept):
    data = saved(notice(), kind)
    with pytest.raises(InputError, match="cut is a corrupt") as refusal:
        ImageFile(data[: int(len(data) * kept)], "cut").page(0)
    assert refusal.value.code == "corrupt_file"


@pytest.mark.parametrize("data", [b"", b"%!PS-Adobe-3.0 EPSF-3.0", b"<svg/>", b"GIF89a"])
def test_other_files_are_called_unsupported(data):
    with pytest.raises(InputError, match="not a PNG, JPEG") as refusal:
        check_image(data, "x")
    assert refusal.value.code == "unsupported_file"


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sampled_from(["PNG", "JPEG", "WEBP", "TIFF"]), st.integers(0, 150), st.binary(max_size=2))
def test_damage_gives_pixels_or_a_clear_error(kind, at, junk):
    data = saved(Image.new("RGB", (20, 20)), kind)
    with suppress(InputError), warnings.catch_warnings(action="ignore"):
        assert pixels_of(data[:at] + junk + data[at + len(junk) :]).ndim == 3
