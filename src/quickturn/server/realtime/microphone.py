"""A client's audio, in its own format, as the samples that the models listen to."""

import asyncio
from collections.abc import AsyncIterator

from quickturn.audio import wire
from quickturn.audio.resampler import Resampler
from quickturn.audio.samples import LISTENING_RATE, Samples
from quickturn.server.errors import FieldError
from quickturn.server.realtime.config import G711, Pcm

_SLICE_BYTES = 24_000  # a long append is heard in slices, so that other sessions keep their pace


class Microphone:
    def __init__(self, format: Pcm | G711) -> None:
        self.format = format
        self._resampler = Resampler(format.rate, LISTENING_RATE)

    async def blocks(self, audio: bytes) -> AsyncIterator[Samples]:
        encoding = self.format.encoding
        if encoding == "pcm16" and len(audio) % 2:  # before any slice is heard
            message = f"audio/pcm has two bytes per sample, but {len(audio)} bytes came."
            raise FieldError("audio", message, "invalid_value")
        for start in range(0, len(audio), _SLICE_BYTES):
            if start:
                await asyncio.sleep(0)
            yield self._resampler.push(wire.decode(audio[start : start + _SLICE_BYTES], encoding))

    def clear(self) -> None:
        self._resampler.flush()
