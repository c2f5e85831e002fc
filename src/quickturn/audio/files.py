"""Decodes audio and video files to 16 kHz mono."""

import io
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain, groupby
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer

from quickturn.audio.samples import LISTENING_RATE, Resampler, Samples, clipped, silence, to_frame
from quickturn.runtime.errors import InputError, LimitError, describe_os_error

_UNNAMED = "the audio"
_BLOCK_SECONDS = 4
_SHORT_SECONDS = 15  # such a clip is spared the counting of its packets
_MAX_PACKET_SECONDS = 0.2
_MAX_BLOCK_VALUES = 1 << 21  # 8 MB, however many channels there are
_SAMPLE_RATES = range(1_000, 768_001)  # outside these, a small file can take gigabytes to resample
_FORMATS_WITH_LENGTH = ("wav", "aiff", "flac", "ogg", "mov", "matroska", "asf")

# Playlists (HLS, concat, SDP) name other files and URLs. No protocol is called "none", so FFmpeg
# can open nothing beyond the file object that it is given.
_OPTIONS = {"protocol_whitelist": "none"}
# Searching 16-bit WAV for a disguised surround stream takes 3 ms, more than all the rest.
_WAV_OPTIONS = {**_OPTIONS, "max_probe_packets": "1"}


def read_audio(
    source: Path | bytes | BinaryIO, *, name: str = _UNNAMED, max_seconds: float | None = None
) -> Iterator[Samples]:
    """Yield the first audio track in blocks of a few seconds; errors come while iterating.

    Damaged packets become silence, as in a player. Messages call a path by its own name unless
    `name` is given.
    """
    if isinstance(source, Path) and name == _UNNAMED:
        name = str(source)

    def check_length(seconds: float) -> None:
        if max_seconds is not None and seconds > max_seconds:
            raise LimitError(f"Cannot read {name}: it is over the limit of {max_seconds:g} s.")

    sample_count = 0
    try:
        with ExitStack() as stack:
            file = _open(source, stack)
            container = stack.enter_context(_container(file))
            if file.seekable():  # the header of a pipe holds a made-up length
                check_length(_header_seconds(container))
            may_count_packets = file.seekable()
            for block in _blocks(_frames(container)):
                sample_count += len(block)
                seconds = sample_count / LISTENING_RATE
                check_length(seconds)
                # Counting packets refuses a long file far sooner than decoding it would.
                if max_seconds and seconds > _SHORT_SECONDS and may_count_packets:
                    may_count_packets = False
                    check_length(_packet_seconds(file, max_seconds))
                if len(block):
                    yield block
            if not sample_count:
                raise ValueError("its audio track is empty or corrupt")
    except av.FFmpegError as error:
        raise InputError(f"Cannot read {name}: it is corrupt or not an audio file.") from error
    except OSError as error:
        raise InputError(f"Cannot read {name}: {describe_os_error(error)}.") from error
    except ValueError as error:
        raise InputError(f"Cannot read {name}: {str(error).lower()}.") from error


def stated_seconds(path: Path) -> float | None:
    """Return a file's length as its header gives it, which is good enough for a progress bar.

    Any fault is left for `read_audio` to report.
    """
    with suppress(av.FFmpegError, OSError, ValueError):
        if path.is_file():  # a pipe can be read only once
            with path.open("rb") as file, _container(file) as container:
                return _header_seconds(container) or _container_seconds(container) or None
    return None


def _open(source: Path | bytes | BinaryIO, stack: ExitStack) -> BinaryIO:
    if isinstance(source, Path):
        if source.is_dir():  # Windows would say "permission denied"
            raise ValueError("it is a directory")
        source = stack.enter_context(source.open("rb"))
    return io.BytesIO(source) if isinstance(source, bytes) else source


def _container(file: BinaryIO) -> InputContainer:
    signature = _signature(file)
    if signature == b"":
        raise ValueError("it is empty")
    options = _WAV_OPTIONS if signature == b"RIFF" else _OPTIONS
    container = av.open(file, "r", container_options=options, metadata_errors="ignore")
    if not container.streams.audio:
        container.close()
        raise ValueError("it has no audio track")
    return container


def _signature(file: BinaryIO) -> bytes | None:
    """The first four bytes, or None for a pipe."""
    if not file.seekable():
        return None
    file.seek(0)  # FFmpeg seeks by absolute position, so the audio must start there
    signature = file.read(4)
    file.seek(0)
    return signature


def _header_seconds(container: InputContainer) -> float:
    """The length that the header states, or 0 if the format has none."""
    stream = container.streams.audio[0]
    kind = container.format.name.partition(",")[0]
    # Otherwise FFmpeg guesses from the first frames' bit rate, and is several times too high for
    # a recording that opens in silence. An MP3 that has a header also has a start time.
    if kind not in _FORMATS_WITH_LENGTH and not (kind == "mp3" and stream.start_time):
        return 0
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return _container_seconds(container)


def _container_seconds(container: InputContainer) -> float:
    return (container.duration or 0) / av.time_base


def _packet_seconds(file: BinaryIO, enough_s: float) -> float:
    """Add up the packets' lengths without decoding them, and stop beyond `enough_s`.

    A header may state no length, or a false one, and hours of silence fit in kilobytes.
    """
    position = file.tell()
    ticks = 0
    with _container(file) as container, suppress(av.FFmpegError):  # decoding will come upon it
        stream = container.streams.audio[0]
        tick_s = float(stream.time_base or 0)
        if container.format.name.startswith("matroska"):  # a browser's, in very many packets
            container.seek(int((enough_s + _SHORT_SECONDS) * av.time_base))
            ticks = (next(container.demux(stream)).pts or 0) - (stream.start_time or 0)
        for packet in container.demux(stream):
            ticks += packet.duration or 0
            if ticks * tick_s > enough_s:
                break
    file.seek(position)
    return ticks * tick_s


def _frames(container: InputContainer) -> Iterator[av.AudioFrame]:
    """Decode the first audio track, with silence in place of packets that cannot be decoded."""
    started = False
    for packet in container.demux(container.streams.audio[0]):
        try:
            for frame in packet.decode():
                started = True
                yield frame
        except av.FFmpegError:
            # Besides damage, this is how AMR's pauses arrive. Silence keeps the words apart.
            seconds = min((packet.duration or 0) * (packet.time_base or 0), _MAX_PACKET_SECONDS)
            count = int(seconds * LISTENING_RATE)
            if started and count > 0:
                yield to_frame(silence(count), LISTENING_RATE)


def _blocks(frames: Iterable[av.AudioFrame]) -> Iterator[Samples]:
    """Gather frames into blocks of 16 kHz mono.

    Broadcasts and joined files change format midway, so each run gets its own filters.
    """
    runs = groupby(frames, lambda frame: (frame.sample_rate, frame.layout, frame.format.name))
    for (sample_rate, layout, _), run in runs:
        if sample_rate not in _SAMPLE_RATES:
            raise ValueError(f"its sample rate of {sample_rate} is not one that audio uses")
        channels = layout.nb_channels
        size = min(_BLOCK_SECONDS * sample_rate, _MAX_BLOCK_VALUES // channels)
        gatherer = av.AudioResampler("flt", frame_size=size, threads=1)
        resampler = Resampler(sample_rate, LISTENING_RATE)
        # FFmpeg's own downmix makes float stereo 3 dB louder, which clips.
        weights = np.full(channels, 1 / channels, np.float32)
        for frame in chain(run, [None]):  # None flushes the gatherer
            for block in gatherer.resample(frame):
                values = clipped(np.asarray(block.to_ndarray(), np.float32))
                mono = np.einsum("sc,c->s", values.reshape(-1, channels), weights)
                yield resampler.push(mono).clip(-1, 1)
        yield resampler.flush().clip(-1, 1)
