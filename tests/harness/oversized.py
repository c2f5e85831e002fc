"""Small files that stand for more than a limit allows."""

import io
import struct
import zipfile
import zlib
from collections.abc import Callable
from fractions import Fraction

import av
import numpy as np
from PIL import Image, ImageDraw

_MAIN = "application/vnd.openxmlformats-officedocument.wordprocessingml.document.main+xml"
_TYPES = f'<Types><Override PartName="/word/document.xml" ContentType="{_MAIN}"/></Types>'


def sentences(characters: int, form: Callable[[str], str]) -> bytes:
    """Make about `characters` of passages, all different, since one that recurs counts once."""
    words = "The seller delivers the goods to the warehouse of the buyer within thirty days. " * 4
    return "".join(form(f"{words}Clause {n}.") for n in range(characters // len(words))).encode()


def word_file(body: bytes, *, parts: int = 0, padding_mb: int = 0) -> bytes:
    """Make a DOCX file with this XML in its body, empty `parts` and a part full of zeros."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as made:
        made.writestr("[Content_Types].xml", _TYPES)
        made.writestr("word/document.xml", b"<document><body>%b</body></document>" % body)
        for number in range(parts):
            made.writestr(str(number), b"", zipfile.ZIP_STORED)
        with made.open("padding", "w") as padding:
            for _ in range(padding_mb):
                padding.write(bytes(10**6))
    return file.getvalue()


def pdf(pages: int, drawing: bytes = b"", layers: int = 1) -> bytes:
    """Make a PDF whose pages share one content stream, deflated `layers` times."""
    for _ in range(layers):
        drawing = zlib.compress(drawing, 1)
    kids = b" ".join(b"%d 0 R" % (4 + number) for number in range(pages))
    filters = b"/FlateDecode" * layers
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Count %d/Kids[%b]>>" % (pages, kids),
        b"<</Length %d/Filter[%b]>>\nstream\n%b\nendstream" % (len(drawing), filters, drawing),
        *[b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Contents 3 0 R>>"] * pages,
    ]
    body = b"".join(b"%d 0 obj\n%b\nendobj\n" % each for each in enumerate(objects, 1))
    return b"%%PDF-1.4\n%btrailer\n<</Root 1 0 R>>\n%%%%EOF" % body


def blank(width: int, height: int, pages: int = 1) -> bytes:
    """Make a black PNG, or a TIFF if there are several pages."""
    image = Image.new("1", (width, height))
    file = io.BytesIO()
    if pages == 1:
        image.save(file, "PNG")
    else:
        others = [image] * (pages - 1)
        image.save(file, "TIFF", save_all=True, append_images=others, compression="group4")
    return file.getvalue()


def lines_of_print(count: int) -> bytes:
    """Make a PNG with `count` separate words, ten to a row."""
    image = Image.new("L", (1300, 30 * (count // 10 + 1)), "white")
    word = Image.new("L", (130, 30), "white")
    ImageDraw.Draw(word).text((4, 1), "Tea", font_size=22)
    file = io.BytesIO()
    for number in range(count):
        image.paste(word, (number % 10 * 130, number // 10 * 30))
    image.save(file, "PNG")
    return file.getvalue()


def silent_flac(hours: int, stated_s: int) -> bytes:
    """Make a FLAC file whose header states a length of `stated_s`, or with 0 no length."""
    rate = 8000
    block = 32_768
    frame = av.AudioFrame.from_ndarray(np.zeros((1, block), np.int16), "s16", "mono")
    frame.sample_rate = rate
    frame.time_base = Fraction(1, rate)
    file = io.BytesIO()
    with av.open(file, "w", "flac") as container:
        stream = container.add_stream("flac", rate, {"frame_size": str(block)}, layout="mono")
        for start in range(0, hours * 3600 * rate, block):
            frame.pts = start
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    data = bytearray(file.getvalue())
    struct.pack_into(">I", data, 22, stated_s * rate)
    return bytes(data)


def silent_webm(hours: int) -> bytes:
    """Make a WebM file as a browser does: Opus packets of 60 ms, and no length in the header."""
    frame = av.AudioFrame.from_ndarray(np.zeros((1, 48_000), np.int16), "s16", "mono")
    frame.sample_rate = 48_000
    file = io.BytesIO()
    with av.open(file, "w", "webm", {"live": "1"}) as container:
        stream = container.add_stream("libopus", 48_000, {"frame_duration": "60"}, layout="mono")
        silence = bytes(stream.encode(frame)[-1])
        for at_ms in range(0, hours * 3_600_000, 60):
            packet = av.Packet(silence)
            packet.stream = stream
            packet.time_base = Fraction(1, 1000)
            packet.pts = at_ms
            container.mux(packet)
    return file.getvalue()
