import io
import wave
from pathlib import Path

import numpy as np
import pytest

from quickturn.audio import wire
from quickturn.audio.encoder import MEDIA_TYPES, StreamEncoder, write_audio
from quickturn.audio.files import read_audio
from quickturn.audio.samples import LISTENING_RATE, silence
from quickturn.runtime.errors import InputError
from tests.audio.signals import pitch, tone


def streamed(format: str, sample_rate: int) -> list[bytes]:
    """One second of a tone, in ten pushes and the finish."""
    encoder = StreamEncoder(format, sample_rate)
    return [*map(encoder.push, np.split(tone(440, 1, sample_rate), 10)), encoder.finish()]


def assert_is_the_tone(source: Path | bytes) -> None:
    samples = np.concatenate(list(read_audio(source)))
    assert 0.999 <= len(samples) / LISTENING_RATE < 1.25  # MP3 and AAC pad both ends
    assert pitch(samples, LISTENING_RATE) == pytest.approx(440, abs=2)


@pytest.mark.parametrize("sample_rate", [8_000, 22_050, 24_000])
@pytest.mark.parametrize("format", [name for name in MEDIA_TYPES if name != "pcm"])
def test_stream_plays_back(format: str, sample_rate: int) -> None:
    assert_is_the_tone(b"".join(streamed(format, sample_rate)))


@pytest.mark.parametrize("format", MEDIA_TYPES)
def test_bytes_flow_from_the_first_pushes(format: str) -> None:
    assert all(streamed(format, 24_000)[1:-1])


@pytest.mark.parametrize("format", MEDIA_TYPES)
def test_stream_with_no_audio_is_only_a_header(format: str) -> None:
    encoder = StreamEncoder(format, 24_000)
    assert len(encoder.push(silence(0)) + encoder.finish()) < 10_000


def test_streamed_wav_is_a_plain_header_and_the_pcm() -> None:
    data, pcm = b"".join(streamed("wav", 24_000)), b"".join(streamed("pcm", 24_000))
    assert data[44:] == pcm == wire.encode(tone(440, 1, 24_000), "pcm16")
    with wave.open(io.BytesIO(data)) as file:
        assert (file.getframerate(), file.getnchannels()) == (24_000, 1)
        assert file.readframes(file.getnframes()) == pcm


def test_unknown_format_is_refused_with_the_choices() -> None:
    with pytest.raises(InputError, match="mp3, opus"):
        StreamEncoder("midi", 24_000)


@pytest.mark.parametrize("suffix", [".mp3", ".opus", ".ogg", ".aac", ".m4a", ".flac", ".WAV"])
def test_file_is_written_by_suffix(tmp_path: Path, suffix: str) -> None:
    path = tmp_path / f"tone{suffix}"
    write_audio(path, tone(440, 1, 22_050), 22_050)
    assert_is_the_tone(path)
    assert list(tmp_path.iterdir()) == [path]


def test_written_wav_states_its_length(tmp_path: Path) -> None:
    write_audio(tmp_path / "tone.wav", tone(440, 1, 22_050), 22_050)
    with wave.open(str(tmp_path / "tone.wav")) as file:
        assert file.getnframes() == 22_050


@pytest.mark.parametrize("name", ["tone.txt", "missing/tone.wav", "folder.wav"])
def test_failed_write_names_the_file_and_leaves_nothing(tmp_path: Path, name: str) -> None:
    (tmp_path / "folder.wav").mkdir()
    with pytest.raises(InputError, match=Path(name).name):
        write_audio(tmp_path / name, tone(440, 0.1, 22_050), 22_050)
    assert [path.name for path in tmp_path.rglob("*")] == ["folder.wav"]
