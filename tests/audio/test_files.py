import io
import random
import struct
import threading
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
import pytest
from av.stream import Disposition
from numpy.typing import NDArray

from quickturn.audio.encoder import StreamEncoder, write_audio
from quickturn.audio.files import AudioFile, read_audio
from quickturn.audio.samples import LISTENING_RATE, Samples, silence, to_frame
from quickturn.runtime.errors import InputError, LimitError
from tests.audio.signals import LEVEL, pitch, tone
from tests.harness import media, oversized
from tests.harness.media import SoundTrack

RECORDINGS = Path(__file__).parents[3] / "shared/data/formats/audio"


def read(source: Path | bytes | BinaryIO, max_seconds: float | None = None) -> Samples:
    return np.concatenate(list(read_audio(source, max_seconds=max_seconds)))


def float_wav(values: NDArray[np.float32], sample_rate: int, size: int | None = None) -> bytes:
    """`values` has a column per channel, and `size` is what the header claims."""
    channels = values.size // len(values) if len(values) else 1
    size = values.nbytes if size is None else size
    layout = (3, channels, sample_rate, sample_rate * channels * 4, channels * 4, 32)
    header = (b"RIFF", min(size + 36, 2**32 - 1), b"WAVEfmt ", 16, *layout, b"data", size)
    return struct.pack("<4sI8sIHHIIHH4sI", *header) + values.astype("<f4").tobytes()


def encoded(format: str, samples: Samples, sample_rate: int) -> bytes:
    encoder = StreamEncoder(format, sample_rate)
    return encoder.push(samples) + encoder.finish()


def video(format: str, *, with_sound: bool) -> bytes:
    file = io.BytesIO()
    with av.open(file, "w", format) as container:
        picture = container.add_stream("mpeg4", 10, width=32, height=32)
        if with_sound:
            sound = container.add_stream("aac", 44_100, layout="mono")
            container.mux(sound.encode(to_frame(tone(440, 1, 44_100), 44_100)) + sound.encode(None))
        for _ in range(10):
            container.mux(picture.encode(av.VideoFrame(32, 32, "yuv420p")))
        container.mux(picture.encode(None))
    return file.getvalue()


class Pipe(io.BytesIO):
    def seekable(self) -> bool:
        return False


@pytest.mark.skipif(not RECORDINGS.is_dir(), reason="needs the recordings in ../shared")
def test_real_recordings_of_every_format_keep_their_length() -> None:
    seconds = {"sonnet": 9.0, "fleurs-en-000": 10.56, "common-voice-fr": 3.98}
    for path in RECORDINGS.iterdir():
        expected = seconds.get(path.stem, 4.475)
        samples = read(path, max_seconds=expected + 0.2)
        assert len(samples) / LISTENING_RATE == pytest.approx(expected, abs=0.05), path.name
        assert samples.std() > 0.002, path.name


@pytest.mark.parametrize("channels", [1, 2, 6, 11])
@pytest.mark.parametrize("sample_rate", [8_000, 16_000, 44_100])
def test_any_rate_and_channel_count_keeps_pitch_and_level(sample_rate: int, channels: int) -> None:
    samples = read(float_wav(np.tile(tone(440, 1, sample_rate)[:, None], channels), sample_rate))
    assert (samples.dtype, len(samples)) == (np.float32, LISTENING_RATE)
    assert pitch(samples, LISTENING_RATE) == 440
    assert samples[100:-100].max() == pytest.approx(LEVEL, abs=0.01)


@pytest.mark.parametrize("format", ["mp4", "matroska", "mpegts", "avi"])
def test_video_gives_its_sound_track(format: str) -> None:
    assert pitch(read(video(format, with_sound=True)), LISTENING_RATE) == pytest.approx(440, abs=2)


def test_long_file_is_read_a_block_at_a_time() -> None:
    data = float_wav(silence(60 * 8_000), 8_000)
    file = io.BytesIO(data)
    blocks = read_audio(file)
    first = next(blocks)
    assert file.tell() < len(data) / 4
    lengths = [len(first), *map(len, blocks)]
    assert sum(lengths) == 60 * LISTENING_RATE
    assert max(lengths) <= 5 * LISTENING_RATE


@pytest.mark.parametrize("opener", [io.BytesIO, Pipe])
@pytest.mark.parametrize("size", [0, 0x7FFF_F000, 0x7FFF_FFFF, 0xFFFF_FFFF])
def test_wav_written_as_a_stream_is_read_to_its_end(size: int, opener: type[io.BytesIO]) -> None:
    data = float_wav(tone(440, 1, 16_000), 16_000, size)
    assert len(read(opener(data), max_seconds=2)) == LISTENING_RATE


@pytest.mark.parametrize("format", ["mp3", "aac"])
def test_rate_may_change_in_mid_stream(format: str) -> None:
    parts = (encoded(format, tone(440, 2, rate), rate) for rate in (44_100, 16_000))
    samples = read(b"".join(parts))
    assert len(samples) / LISTENING_RATE == pytest.approx(4, abs=0.3)
    assert [round(pitch(half, LISTENING_RATE), -1) for half in np.array_split(samples, 2)] == [
        440
    ] * 2


def test_invalid_samples_do_not_spread() -> None:
    values = tone(440, 1, 44_100)
    values[[100, 200, 300, 400]] = np.nan, np.inf, -np.inf, 1e30
    samples = read(float_wav(values, 44_100))
    assert np.abs(samples).max() <= 1
    assert pitch(samples, LISTENING_RATE) == 440


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(None, "no such file", id="missing"),
        pytest.param(b"", "it is empty", id="empty"),
        pytest.param(b"Dear diary," * 50, "corrupt or not an audio file", id="text"),
        pytest.param(float_wav(silence(9), 8_000)[:30], "corrupt", id="half a header"),
        pytest.param(float_wav(silence(0), 8_000), "track is empty", id="only a header"),
        pytest.param(float_wav(silence(9_000), 1), "sample rate of 1 ", id="absurd rate"),
        pytest.param(video("mp4", with_sound=False), "no audio track", id="silent film"),
    ],
)
def test_bad_file_is_refused_by_name(tmp_path: Path, content: bytes | None, cause: str) -> None:
    path = tmp_path / "call.wav"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=rf"call\.wav: .*{cause}"):
        read(path)


def test_directory_is_refused(tmp_path: Path) -> None:
    with pytest.raises(InputError, match="my upload: it is a directory"):
        next(read_audio(tmp_path, name="my upload"))


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".opus", ".m4a"])
def test_damage_gives_audio_or_one_message(
    tmp_path: Path, suffix: str, capfd: pytest.CaptureFixture[str]
) -> None:
    path, chance = tmp_path / f"tone{suffix}", random.Random(0)
    write_audio(path, tone(440, 0.3, 16_000), 16_000)
    whole = path.read_bytes()
    for _ in range(40):
        data = bytearray(whole[: chance.choice([len(whole), chance.randrange(1, len(whole))])])
        for _ in range(3):
            data[chance.randrange(min(len(data), chance.choice([60, 10**6])))] = chance.randrange(
                256
            )
        path.write_bytes(data)
        with suppress(InputError):
            assert np.abs(read(path)).max() <= 1
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".opus", ".m4a"])
def test_stated_length_past_the_limit_is_refused_at_once(tmp_path: Path, suffix: str) -> None:
    write_audio(path := tmp_path / f"long{suffix}", silence(7 * 8_000), 8_000)
    with pytest.raises(LimitError, match="limit of 5 s"):
        next(read_audio(path, max_seconds=5))


def test_unstated_length_is_refused_on_reaching_the_limit() -> None:
    blocks = read_audio(encoded("flac", silence(20 * 8_000), 8_000), max_seconds=5)
    assert len(next(blocks))
    with pytest.raises(LimitError):
        next(blocks)


@pytest.mark.parametrize("kind", ["flac", "webm"])
def test_a_long_recording_is_refused_early_whatever_its_header_says(kind: str) -> None:
    data = oversized.silent_flac(1, stated_s=1) if kind == "flac" else oversized.silent_webm(1)
    assert len(list(islice(read_audio(data, max_seconds=3601), 10))) == 10
    blocks = read_audio(data, max_seconds=3000)
    with pytest.raises(LimitError):
        list(islice(blocks, 10))


@pytest.mark.parametrize("format", ["wav", "flac", "mp3", "opus", "aac"])
def test_counting_its_packets_leaves_a_recording_as_it_is(format: str) -> None:
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 40 * 8_000).astype(np.float32)
    data = encoded(format, noise, 8_000)
    assert np.array_equal(read(data, max_seconds=41), read(data))


def test_length_guessed_from_a_silent_opening_is_not_held_against_a_file() -> None:
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 5 * 16_000).astype(np.float32)
    data = encoded("aac", np.concatenate([silence(6 * 16_000), noise]), 16_000)
    assert len(read(data, max_seconds=12)) / LISTENING_RATE == pytest.approx(11, abs=0.2)


@pytest.fixture
def server() -> Iterator[tuple[str, list[str]]]:
    """Its address, and the paths that it was asked for."""
    requests: list[str] = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            requests.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{httpd.server_port}", requests
        httpd.shutdown()


@pytest.mark.parametrize(
    ("name", "playlist"),
    [
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"),
        ("list.ffconcat", "ffconcat version 1.0\nfile {}\n"),
    ],
)
def test_playlist_opens_no_other_file_or_url(
    tmp_path: Path, server: tuple[str, list[str]], name: str, playlist: str
) -> None:
    address, requests = server
    write_audio(tmp_path / "private.aac", tone(440, 1, 16_000), 16_000)
    path = tmp_path / name
    path.write_text(playlist.format("private.aac"))
    with av.open(path) as unguarded:
        assert unguarded.streams.audio
    for target in ("private.aac", tmp_path / "private.aac", f"{address}/private.aac"):
        path.write_text(playlist.format(target))
        for source in (path, path.read_bytes()):
            with pytest.raises(InputError):
                read(source)
    assert requests == []


@pytest.fixture(scope="module")
def dubbed() -> AudioFile:
    """A film whose tracks are tones, of 200 Hz times their numbers."""
    kinds = [("ger", Disposition.comment), ("eng", Disposition.default), ("deu", None)]
    kinds += [("chi", None), ("x!", None)]
    tones = [tone(200 * number, 1, LISTENING_RATE) for number in range(1, 6)]
    tracks = [SoundTrack(sound, *kind) for sound, kind in zip(tones, kinds, strict=True)]
    return AudioFile(media.video("matroska", *tracks), "film.mkv")


@pytest.mark.parametrize(
    ("choice", "languages", "number"),
    [
        (None, [], 2),
        (None, ["de-AT"], 3),
        (None, ["zh-TW"], 4),
        (None, ["de", "en"], 2),
        (None, ["fr"], 2),
        (1, ["en"], 1),
        ("5", [], 5),
        ("ger", ["en"], 3),
    ],
)
def test_the_track_is_the_one_chosen_or_in_the_language_or_the_default(
    dubbed: AudioFile, choice: int | str | None, languages: list[str], number: int
) -> None:
    samples = np.concatenate(list(dubbed.mono(choice, languages)))
    assert pitch(samples, LISTENING_RATE) == pytest.approx(200 * number, abs=3)


@pytest.mark.parametrize("choice", [0, 6, -1, "fr", "²"])
def test_a_missing_track_is_refused_with_those_there_are(dubbed: AudioFile, choice: int) -> None:
    with pytest.raises(InputError, match=r"film\.mkv: it has no audio track .*1 \(ger\), 2 \(eng"):
        dubbed.tracks(choice)


@pytest.mark.parametrize("gain", [-1, -0.7])
def test_channels_that_cancel_keep_their_sound(gain: float) -> None:
    sound = tone(440, 1, 44_100)
    samples = read(float_wav(np.stack([gain * sound, sound], axis=1), 44_100))
    assert samples[100:-100].max() == pytest.approx(LEVEL, abs=0.01)
