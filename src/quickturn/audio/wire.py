"""Headerless audio as sockets and telephones carry it: little-endian PCM and G.711."""

from functools import cache
from typing import Literal, TypeAlias

import av
import numpy as np
from numpy.typing import NDArray

from quickturn.audio.samples import Samples, clipped
from quickturn.runtime.errors import InputError

Encoding: TypeAlias = Literal["pcm16", "pcmu", "pcma"]

_FULL_SCALE = 32_768
_G711_RATE = 8_000
_G711_CODECS: dict[Encoding, Literal["pcm_mulaw", "pcm_alaw"]] = {
    "pcmu": "pcm_mulaw",
    "pcma": "pcm_alaw",
}


def decode(data: bytes, encoding: Encoding) -> Samples:
    """Convert bytes to samples, at whatever rate they have."""
    if encoding != "pcm16":
        levels = _level_by_code(encoding)[np.frombuffer(data, np.uint8)]
    elif len(data) % 2:
        raise InputError(f"16-bit audio has two bytes per sample, but {len(data)} bytes came.")
    else:
        levels = np.frombuffer(data, "<i2")
    return np.divide(levels, _FULL_SCALE, dtype=np.float32)


def encode(samples: Samples, encoding: Encoding) -> bytes:
    """Convert samples to bytes, clipping any that are out of range."""
    levels = np.rint(clipped(samples) * _FULL_SCALE).clip(max=_FULL_SCALE - 1).astype("<i2")
    if encoding == "pcm16":
        return levels.tobytes()
    return bytes(_code_by_level(encoding)[levels.view("<u2")])


@cache
def _level_by_code(encoding: Encoding) -> NDArray[np.int16]:
    """A table of the 16-bit level for each G.711 code, made by FFmpeg."""
    decoder = av.CodecContext.create(_G711_CODECS[encoding], "r")
    decoder.sample_rate = _G711_RATE
    decoder.layout = "mono"
    (frame,) = decoder.decode(av.Packet(bytes(range(256))))
    return np.array(frame.to_ndarray()[0], np.int16)


@cache
def _code_by_level(encoding: Encoding) -> NDArray[np.uint8]:
    """A table of the G.711 code for each 16-bit level, indexed by its unsigned bits."""
    encoder = av.CodecContext.create(_G711_CODECS[encoding], "w")
    encoder.sample_rate = _G711_RATE
    encoder.layout = "mono"
    encoder.format = "s16"
    levels = np.arange(2 * _FULL_SCALE, dtype=np.uint16).view(np.int16)
    frame = av.AudioFrame.from_ndarray(levels[None], format="s16", layout="mono")
    frame.sample_rate = _G711_RATE
    codes = b"".join(bytes(packet) for packet in encoder.encode(frame))
    return np.frombuffer(codes, np.uint8)
