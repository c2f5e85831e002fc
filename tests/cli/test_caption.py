import numpy as np
import pysubs2
import pytest

from quickturn.audio.encoder import write_audio
from quickturn.audio.samples import LISTENING_RATE, silence
from tests.harness.media import SoundTrack, video
from tests.support import MODELS, words

ASR = f"--asr={MODELS['asr']}"


@pytest.fixture
def talk(tmp_path, say):
    parts = silence(8000), say("The house is near the beach."), silence(24_000), say("Thank you.")
    write_audio(path := tmp_path / "talk.mp3", np.concatenate(parts), LISTENING_RATE)
    return path


def test_a_recording_gives_subrip_on_standard_output(command, talk):
    status, printed, errors = command("caption", talk, ASR)
    cues = pysubs2.SSAFile.from_string(printed, "srt")
    assert (status, errors) == (0, "")
    assert "beach" in words(cues[0].text)
    assert cues[0].end <= cues[-1].start


def test_two_languages_are_written_one_above_the_other(command, talk, firefox_pair):
    output, translator = talk.with_suffix(".vtt"), f"--translator={firefox_pair}"
    assert command("caption", talk, ASR, translator, "--to=pt", "--both", "-o", output)[0] == 0
    assert output.read_text("utf-8").startswith("WEBVTT")
    original, translation = pysubs2.load(str(output))[0].plaintext.splitlines()
    assert ("house" in original, "casa" in translation) == (True, True)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("talk.mp3", "never overwritten"), ("talk.txt", ".srt or .vtt"), ("no/x.srt", "Cannot write")],
)
def test_a_bad_output_is_refused_before_the_work(command, talk, name, cause):
    before = talk.read_bytes()
    status, _, errors = command("caption", talk, "--asr=not/there", "-o", talk.parent / name)
    assert (status, cause in errors) == (1, True)
    assert [file.read_bytes() for file in talk.parent.iterdir()] == [before]


def test_a_failure_leaves_an_older_file_as_it_was(command, tmp_path):
    (broken := tmp_path / "broken.mp4").write_bytes(b"not a film")
    (output := tmp_path / "old.srt").write_text("old")
    status, _, errors = command("caption", broken, ASR, "-o", output)
    assert (status, "broken.mp4" in errors, output.read_text()) == (1, True, "old")


def test_a_track_and_a_line_length_can_be_chosen(command, tmp_path, say):
    tracks = SoundTrack(say("Thank you.")), SoundTrack(say("The house is near the beach."))
    (film := tmp_path / "film.mkv").write_bytes(video("matroska", *tracks))
    _, printed, _ = command("caption", film, ASR, "--track=2", "--line-length=18")
    [cue] = pysubs2.SSAFile.from_string(printed, "srt")
    assert "beach" in cue.plaintext.splitlines()[1]
    assert "beach" in command("transcribe", film, ASR, "--track=2")[1]
