"""Encodes audio in a format such as MP3, as a stream of bytes or as a file."""

import io
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO, cast

import av

from quickturn.audio.samples import Samples, clipped, to_frame
from quickturn.runtime.errors import InputError
from quickturn.runtime.files import replacing

# The formats that can be streamed.
MEDIA_TYPES = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
}


@dataclass(frozen=True)
class _FfmpegFormat:
    """FFmpeg's container and codec for one format."""

    container: str
    codec: str
    codec_options: dict[str, str] = field(default_factory=dict)
    container_options: dict[str, str] = field(default_factory=dict)


# By default an Ogg page waits for a second of audio, and a FLAC frame for 100 ms.
_OPUS = _FfmpegFormat("ogg", "libopus", {"b": "48k"}, {"page_duration": "20000"})
_FFMPEG_FORMATS = {
    "mp3": _FfmpegFormat("mp3", "libmp3lame", {"b": "64k"}),
    "opus": _OPUS,
    "ogg": _OPUS,
    "aac": _FfmpegFormat("adts", "aac", {"b": "64k", "aac_coder": "fast"}),
    "m4a": _FfmpegFormat("ipod", "aac", {"b": "64k"}),
    "flac": _FfmpegFormat("flac", "flac", {"frame_size": "1024"}),
    "wav": _FfmpegFormat("wav", "pcm_s16le"),
    "pcm": _FfmpegFormat("s16le", "pcm_s16le"),
}


class StreamEncoder:
    """Encodes audio of unknown length; the returned bytes, joined, are one playable file."""

    def __init__(self, format: str, sample_rate: int) -> None:
        if format not in MEDIA_TYPES:
            raise InputError(
                f"Unknown audio format {format!r}. Use one of {', '.join(MEDIA_TYPES)}."
            )
        self._pipe = _Pipe()
        self._track = _Track(cast(BinaryIO, self._pipe), _FFMPEG_FORMATS[format], sample_rate)

    def push(self, samples: Samples) -> bytes:
        """Encode more audio, and return the bytes that are ready."""
        self._track.write(samples)
        return self._pipe.drain()

    def finish(self) -> bytes:
        """End the stream, and return its last bytes."""
        self._track.close()
        return self._pipe.drain()


def write_audio(path: Path, samples: Samples, sample_rate: int) -> None:
    """Write the format that the suffix names. `path` changes only once the file is whole."""
    format = _FFMPEG_FORMATS.get(path.suffix.lower().removeprefix("."))
    if format is None:
        suffixes = ", ".join(f".{name}" for name in _FFMPEG_FORMATS)
        raise InputError(f"Cannot write {path}: its name must end in one of {suffixes}.")
    encoded = io.BytesIO()
    track = _Track(encoded, format, sample_rate)
    track.write(samples)
    track.close()
    with replacing(path) as file:
        file.write(encoded.getbuffer())


class _Pipe:
    """Collects FFmpeg's output. With no `seek`, FFmpeg writes headers that need no length."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, data: bytes) -> None:
        self._chunks.append(data)

    def drain(self) -> bytes:
        data = b"".join(self._chunks)
        self._chunks.clear()
        return data


class _Track:
    """A container with one mono stream, which is being written."""

    def __init__(self, file: BinaryIO, format: _FfmpegFormat, sample_rate: int) -> None:
        # Bit-exact output has no encoder tags, so a WAV header is the 44 bytes that clients skip.
        options = {"fflags": "+bitexact", "flush_packets": "1", **format.container_options}
        self._container = av.open(file, "w", format.container, container_options=options)
        # Some codecs take only a few rates. The lowest that loses nothing is used.
        rates = av.Codec(format.codec, "w").audio_rates or [sample_rate]
        rate = min((rate for rate in rates if rate >= sample_rate), default=max(rates))
        stream = self._container.add_stream(format.codec, rate, format.codec_options, layout="mono")
        self._stream = cast(av.AudioStream, stream)
        self._container.start_encoding()
        self._sample_rate = sample_rate
        self._written_samples = 0

    def write(self, samples: Samples) -> None:
        if len(samples):
            frame = to_frame(clipped(samples), self._sample_rate)
            frame.pts = self._written_samples
            frame.time_base = Fraction(1, self._sample_rate)
            self._written_samples += len(samples)
            self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        self._container.mux(self._stream.encode(None))
        self._container.close()
