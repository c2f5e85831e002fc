"""Decodes the audio tracks of audio and video files to 16 kHz, as mono or channel by channel."""

import io
import shutil
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, groupby
from pathlib import Path
from typing import BinaryIO, TypeAlias, cast

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from quickturn.audio.channels import Channels, downmix
from quickturn.audio.samples import LISTENING_RATE, Resampler, Samples, clipped, silence, to_frame
from quickturn.audio.timeline import PlayerClock
from quickturn.runtime.errors import InputError, LimitError, describe_os_error
from quickturn.text.languages import spoken_code

_UNNAMED = "the audio"
_BLOCK_SECONDS = 4
_SHORT_SECONDS = 15  # such a clip is spared the counting of its packets
_MAX_PACKET_SECONDS = 0.2
_MAX_BLOCK_VALUES = 1 << 21  # 8 MB, however many channels there are
_SAMPLE_RATES = range(1_000, 768_001)  # outside these, a small file can take gigabytes to resample
_FORMATS_WITH_LENGTH = ("wav", "aiff", "flac", "ogg", "mov", "matroska", "asf")
# In other formats FFmpeg makes timestamps up by counting, and miscounts if the sample rate changes.
_FORMATS_WITH_CLOCK = (
    "matroska", "mov", "mpegts", "mpeg", "flv", "ogg", "asf", "avi", "mxf", "nut", "wtv",
)  # fmt: skip
_ASIDES = Disposition.comment | Disposition.visual_impaired  # commentary and audio description
_LISTED_TRACKS = 16  # in an error message

# Playlists (HLS, concat, SDP) name other files and URLs. No protocol is called "none", so FFmpeg
# can open nothing beyond the file object that it is given.
_OPTIONS = {"protocol_whitelist": "none"}
# Searching 16-bit WAV for a disguised surround stream takes 3 ms, more than all the rest.
_WAV_OPTIONS = {**_OPTIONS, "max_probe_packets": "1"}


_Source: TypeAlias = Path | bytes | BinaryIO


class EmptyTrackError(InputError):
    """An audio track has no samples, though another of the file's may."""


@dataclass(frozen=True)
class Track:
    """One of a file's audio tracks."""

    number: int  # among the audio tracks, from 1
    language: str  # as the file tags it, such as ger or pt-BR; "" if it does not
    channels: int  # 0 if it cannot be decoded
    is_surround: bool
    is_default: bool
    is_aside: bool  # a commentary, or a description of the picture

    def is_in(self, languages: Sequence[str]) -> bool:
        """Whether it is tagged with one of these languages."""
        if not self.language:
            return False
        return any(_two_letter_code(tag) == _two_letter_code(self.language) for tag in languages)


@dataclass(frozen=True)
class AudioFile:
    """A file to read, any number of times unless it is a pipe, but only once at a time."""

    source: _Source
    name: str = _UNNAMED  # for messages, which otherwise call a path by its own name
    max_seconds: float | None = None

    @property
    def is_pipe(self) -> bool:
        if isinstance(self.source, Path):
            return self.source.is_fifo()
        return not isinstance(self.source, bytes) and not self.source.seekable()

    def copied_to(self, copy: BinaryIO) -> "AudioFile":
        """Write all of it to another file, and return that one under the same name."""
        with self._explaining_errors(), ExitStack() as stack:
            shutil.copyfileobj(_open(self.source, stack), copy)
        return replace(self, source=copy, name=self._title())

    def tracks(self, choice: int | str | None = None, languages: Sequence[str] = ()) -> list[Track]:
        """List the audio tracks, the most fitting first: one in `languages`, or the default.

        `choice` leaves only the track of that number, or those of that language.
        """
        with self._opened() as (_, container):
            return _ranked_tracks(container, choice, languages)

    def mono(
        self,
        choice: int | str | None = None,
        languages: Sequence[str] = (),
        timeline: PlayerClock | None = None,
    ) -> Generator[Samples]:
        """Yield the most fitting track in blocks of a few seconds; errors come while iterating.

        Damaged and missing packets become silence, as in a player. `timeline` is filled in.
        """
        for block in self._read(choice, languages, timeline or PlayerClock(), _mono):
            yield block[0]

    def channels(self, track: Track, timeline: PlayerClock | None = None) -> Generator[Channels]:
        """As `mono`, with a row for each channel. Where their number changes, each has the mix."""

        def rows(block: Channels, is_surround: bool) -> Channels:
            return block if len(block) == track.channels else _mono(block, is_surround)

        for block in self._read(track.number, (), timeline or PlayerClock(), rows):
            yield np.broadcast_to(block, (track.channels, block.shape[1]))

    def _read(
        self,
        choice: int | str | None,
        languages: Sequence[str],
        timeline: PlayerClock,
        mix: Callable[[Channels, bool], Channels],
    ) -> Iterator[Channels]:
        sample_count = 0
        with self._opened() as (file, container):
            index = _ranked_tracks(container, choice, languages)[0].number - 1
            if file.seekable():  # the header of a pipe holds a made-up length
                self._check_length(_header_seconds(container, index))
            may_count_packets = file.seekable()
            for block in _blocks(_frames_and_gaps(container, index, timeline), mix):
                sample_count += block.shape[1]
                seconds = sample_count / LISTENING_RATE
                self._check_length(seconds)
                # Counting packets refuses a long file far sooner than decoding it would.
                if self.max_seconds and seconds > _SHORT_SECONDS and may_count_packets:
                    may_count_packets = False
                    self._check_length(_packet_seconds(file, index, self.max_seconds))
                if block.size:
                    yield block
            if not sample_count:
                raise EmptyTrackError(self._refusal("its audio track is empty or corrupt"))

    @contextmanager
    def _opened(self) -> Iterator[tuple[BinaryIO, InputContainer]]:
        with self._explaining_errors(), ExitStack() as stack:
            file = _open(self.source, stack)
            yield file, stack.enter_context(_container(file))

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise InputError(self._refusal("it is corrupt or not an audio file")) from error
        except OSError as error:
            raise InputError(self._refusal(describe_os_error(error))) from error
        except ValueError as error:
            raise InputError(self._refusal(str(error).lower())) from error

    def _check_length(self, seconds: float) -> None:
        if self.max_seconds is not None and seconds > self.max_seconds:
            raise LimitError(self._refusal(f"it is over the limit of {self.max_seconds:g} s"))

    def _refusal(self, cause: str) -> str:
        return f"Cannot read {self._title()}: {cause}."

    def _title(self) -> str:
        has_own_name = isinstance(self.source, Path) and self.name == _UNNAMED
        return str(self.source) if has_own_name else self.name


def read_audio(
    source: _Source, *, name: str = _UNNAMED, max_seconds: float | None = None
) -> Iterator[Samples]:
    """Yield a file's default track as mono, in blocks of a few seconds."""
    return AudioFile(source, name, max_seconds).mono()


def stated_seconds(path: Path) -> float | None:
    """Return a file's length as its header gives it, which is good enough for a progress bar.

    Any fault is left for `read_audio` to report.
    """
    with suppress(av.FFmpegError, OSError, ValueError):
        if path.is_file():  # a pipe can be read only once
            with path.open("rb") as file, _container(file) as container:
                return _header_seconds(container, 0) or _container_seconds(container) or None
    return None


def _open(source: _Source, stack: ExitStack) -> BinaryIO:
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


def _ranked_tracks(
    container: InputContainer, choice: int | str | None, languages: Sequence[str]
) -> list[Track]:
    """List the tracks that `choice` allows, the most fitting first."""
    tracks = [_track(*numbered) for numbered in enumerate(container.streams.audio, 1)]
    chosen = tracks
    wanted = "" if choice is None else str(choice).strip()[:20]
    if wanted.isdecimal():
        chosen = [track for track in tracks if track.number == int(wanted)]
    elif wanted:
        chosen = [track for track in tracks if track.is_in([wanted])]
    if not chosen:
        listed = (f"{t.number} ({t.language or 'no language'})" for t in tracks[:_LISTED_TRACKS])
        raise ValueError(f"it has no audio track {wanted!r}, only {', '.join(listed)}")

    def fitness(track: Track) -> tuple[bool, ...]:
        return track.channels > 0, track.is_in(languages), not track.is_aside, track.is_default

    return sorted(chosen, key=fitness, reverse=True) if len(chosen) > 1 else chosen


def _track(number: int, stream: av.AudioStream) -> Track:
    language = (stream.language or "")[:20]
    layout = stream.codec_context.layout if stream.codec_context else None
    return Track(
        number,
        "" if language == "und" else language,
        layout.nb_channels if layout else 0,
        is_surround=_is_surround(layout) if layout else False,
        is_default=bool(stream.disposition & Disposition.default),
        is_aside=bool(stream.disposition & _ASIDES),
    )


def _is_surround(layout: av.AudioLayout) -> bool:
    """Whether the channels are a film's loudspeakers, as in 5.1 or 7.1, and not microphones."""
    return layout.name.startswith(("5.", "6.", "7.", "9.", "22."))


def _two_letter_code(tag: str) -> str:
    """Return one code for a language's tags: de for de-AT, and for ISO 639-2's ger and deu."""
    import langcodes  # its tables are slow to load

    with suppress(ValueError):  # a file may hold any text there
        tag = langcodes.standardize_tag(tag, macro=True)
    return spoken_code(tag)


def _format_of(container: InputContainer) -> str:
    return container.format.name.partition(",")[0]


def _header_seconds(container: InputContainer, index: int) -> float:
    """The length that the header states, or 0 if the format has none."""
    stream = container.streams.audio[index]
    kind = _format_of(container)
    # Otherwise FFmpeg guesses from the first frames' bit rate, and is several times too high for
    # a recording that opens in silence. An MP3 that has a header also has a start time.
    if kind not in _FORMATS_WITH_LENGTH and not (kind == "mp3" and stream.start_time):
        return 0
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return _container_seconds(container)


def _container_seconds(container: InputContainer) -> float:
    return (container.duration or 0) / av.time_base


def _packet_seconds(file: BinaryIO, index: int, enough_s: float) -> float:
    """Add up the packets' lengths without decoding them, and stop beyond `enough_s`.

    A header may state no length, or a false one, and hours of silence fit in kilobytes.
    """
    position = file.tell()
    ticks = 0
    with _container(file) as container, suppress(av.FFmpegError):  # decoding will come upon it
        stream = container.streams.audio[index]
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


def _frames_and_gaps(
    container: InputContainer, index: int, timeline: PlayerClock
) -> Iterable[av.AudioFrame | float]:
    """Decode an audio track. A number stands for that many seconds in which it has no sound."""
    frames = _frames(container, index)
    if _format_of(container) not in _FORMATS_WITH_CLOCK:
        return frames
    return timeline.follow(frames, (container.start_time or 0) / av.time_base)


def _frames(container: InputContainer, index: int) -> Iterator[av.AudioFrame]:
    """Decode an audio track, with silence in place of packets that cannot be decoded."""
    started = False
    for packet in container.demux(container.streams.audio[index]):
        try:
            frames = packet.decode()
        except av.FFmpegError:
            # Besides damage, this is how AMR's pauses arrive. Silence keeps the words apart.
            seconds = min((packet.duration or 0) * (packet.time_base or 0), _MAX_PACKET_SECONDS)
            count = int(seconds * LISTENING_RATE)
            frames = [to_frame(silence(count), LISTENING_RATE)] if started and count > 0 else []
        for frame in frames:
            if frame.sample_rate not in _SAMPLE_RATES:
                rate = frame.sample_rate
                raise ValueError(f"its sample rate of {rate} is not one that audio uses")
            started = True
            yield frame


def _mono(block: Channels, is_surround: bool) -> Channels:
    """Mix channels into one row. A film's may well be out of phase, around dialogue that is not."""
    return (block.mean(axis=0) if is_surround else downmix(block))[None]


def _blocks(
    pieces: Iterable[av.AudioFrame | float], mix: Callable[[Channels, bool], Channels]
) -> Iterator[Channels]:
    """Gather frames and gaps into blocks at 16 kHz, with the rows that `mix` makes of channels.

    Broadcasts and joined files change format midway, so each run gets its own filters.
    """

    def format_of(piece: av.AudioFrame | float) -> object:
        if isinstance(piece, av.AudioFrame):
            return piece.sample_rate, piece.layout, piece.format.name
        return None

    for format, run in groupby(pieces, format_of):
        if format:
            yield from _resampled(cast("Iterator[av.AudioFrame]", run), mix)
        else:
            yield silence(round(sum(cast("Iterator[float]", run)) * LISTENING_RATE))[None]


def _resampled(
    frames: Iterator[av.AudioFrame], mix: Callable[[Channels, bool], Channels]
) -> Iterator[Channels]:
    """Convert frames of one format. FFmpeg's own downmix makes stereo 3 dB louder, which clips."""
    first = next(frames)
    channels = first.layout.nb_channels
    is_surround = _is_surround(first.layout)
    size = min(_BLOCK_SECONDS * first.sample_rate, _MAX_BLOCK_VALUES // channels)
    gatherer = av.AudioResampler("flt", frame_size=size, threads=1)
    resamplers: list[Resampler] = []
    for frame in chain([first], frames, [None]):  # None flushes the gatherer
        for block in gatherer.resample(frame):
            values = clipped(np.asarray(block.to_ndarray(), np.float32))
            rows = mix(np.ascontiguousarray(values.reshape(-1, channels).T), is_surround)
            resamplers = resamplers or [Resampler(first.sample_rate, LISTENING_RATE) for _ in rows]
            yield np.stack(list(map(Resampler.push, resamplers, rows))).clip(-1, 1)
    if resamplers:
        yield np.stack([resampler.flush() for resampler in resamplers]).clip(-1, 1)
