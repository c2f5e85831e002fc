"""Makes videos with several tracks and odd clocks, and the ways that voices lie on channels."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
from av.stream import Disposition

from quickturn.audio.channels import Channels
from quickturn.audio.samples import LISTENING_RATE, Samples, resample, silence

CODECS = {
    "matroska": ("mpeg4", "aac"),
    "mp4": ("mpeg4", "aac"),
    "mpegts": ("mpeg2video", "mp2"),
    "webm": ("libvpx", "libopus"),
}
RATE = 48_000
_LAYOUTS = {1: "mono", 2: "stereo", 4: "quad", 6: "5.1"}


@dataclass
class SoundTrack:
    """An audio track. `clock` gives the timestamp for a time in the samples, or None to lose it."""

    samples: Samples | Channels
    language: str = "und"
    disposition: Disposition | None = None
    clock: Callable[[float], float | None] = lambda time_s: time_s


def video(format: str, *tracks: SoundTrack, start_s: int = 0) -> bytes:
    """Make a video whose picture, of one second, starts at the timestamp `start_s`."""
    picture_codec, sound_codec = CODECS[format]
    file = io.BytesIO()
    with av.open(file, "w", format) as container:
        picture = container.add_stream(picture_codec, 25)
        assert isinstance(picture, av.VideoStream)
        picture.width = picture.height = 32
        packets = []
        for number in range(25):
            frame = av.VideoFrame.from_ndarray(np.zeros((48, 32), np.uint8), "yuv420p")
            frame.pts = 25 * start_s + number
            packets += picture.encode(frame)
        packets += picture.encode(None)
        sounds = [_encoded(container, sound_codec, track, start_s) for track in tracks]
        container.mux(packets)
        for sound in sounds:
            container.mux(sound)
    return file.getvalue()


def _encoded(
    container: av.container.OutputContainer, codec: str, track: SoundTrack, start_s: int
) -> list["av.Packet[av.AudioStream]"]:
    rows = np.stack([resample(row, LISTENING_RATE, RATE) for row in np.atleast_2d(track.samples)])
    layout = _LAYOUTS[len(rows)]
    stream = container.add_stream(codec, RATE, {"aac_coder": "fast"}, layout=layout)
    assert isinstance(stream, av.AudioStream)
    stream.bit_rate = 64_000 * len(rows)
    stream.metadata["language"] = track.language
    if track.disposition:
        stream.disposition = track.disposition
    frame = av.AudioFrame.from_ndarray(rows, "fltp", layout)
    frame.sample_rate = RATE
    frame.time_base = Fraction(1, RATE)
    frame.pts = 0
    kept = []
    for packet in stream.encode(frame) + stream.encode(None):
        time_s = track.clock((packet.pts or 0) / RATE)
        if time_s is not None:
            packet.pts = packet.dts = round((start_s + time_s) * RATE)
            kept.append(packet)
    return kept


def placed(*clips: tuple[float, Samples], length_s: float) -> Samples:
    """Put clips at their times in silence."""
    samples = silence(round(length_s * LISTENING_RATE))
    for start_s, clip in clips:
        part = samples[round(start_s * LISTENING_RATE) :][: len(clip)]
        part += clip[: len(part)]
    return samples


def quieter(samples: Samples, by_db: float, delay_s: float = 0) -> Samples:
    """Return a softer and later copy of the same length."""
    later = placed((delay_s, samples), length_s=len(samples) / LISTENING_RATE)
    return later * np.float32(10 ** (-by_db / 20))


def in_room(samples: Samples, chance: np.random.Generator, direct_db: float) -> Samples:
    """Add a room's echoes, over which the direct sound stands by `direct_db`."""
    length = round(chance.uniform(0.2, 0.7) * LISTENING_RATE)
    response = chance.normal(size=length) * 10 ** np.linspace(0, -3, length)
    response *= 10 ** (-direct_db / 20) / np.linalg.norm(response)
    response[chance.integers(80)] += 1
    size = 1 << (len(samples) + length).bit_length()
    spectrum = np.fft.rfft(samples, size) * np.fft.rfft(response / np.linalg.norm(response), size)
    return np.fft.irfft(spectrum)[: len(samples)].astype(np.float32)


def stacked(rows: Sequence[Samples]) -> Channels:
    """Make channels of rows, with silence after the shorter ones."""
    length = max(map(len, rows))
    return np.stack([np.pad(row, (0, length - len(row))) for row in rows])


def trimmed(samples: Samples) -> Samples:
    """Cut off what is 30 dB below the loudest part, at either end."""
    size = LISTENING_RATE // 50
    frames = samples[: len(samples) // size * size].reshape(-1, size)
    power = np.square(frames).mean(axis=1)
    loud = np.flatnonzero(power > power.max() / 1000)
    return samples[loud[0] * size : (loud[-1] + 1) * size]
