"""Each kind of endpoint, on a real server."""

import pytest

from quickturn.audio.encoder import write_audio
from tests.serving import running


@pytest.mark.parametrize(
    ("path", "flags", "measure"),
    [
        ("/v1", ["--max-tokens", 4], "ttft_ms"),
        ("/v1/audio/speech", ["--text", "Hello."], "first_audio_ms"),
    ],
)
def test_text_endpoints(probed, server, path, flags, measure):
    status, saw = probed(server + path, *flags, requests=1)
    assert status == 0 and saw[measure]["p50"] > 0


def test_speech_is_synthesised_when_no_clip_is_given(probed, server, engine, monkeypatch):
    monkeypatch.setenv("QUICKTURN_VOICE", engine.settings.voice)
    status, saw = probed(f"{server}/v1/audio/transcriptions", requests=1)
    assert status == 0 and saw["total_ms"]["p50"] > 0


@pytest.mark.slow
def test_a_spoken_turn_comes_with_the_servers_own_stages(probed, server, say, tmp_path):
    write_audio(clip := tmp_path / "question.wav", say("How are you?"), 16_000)
    status, saw = probed(f"{server}/v1/realtime", "--clip", clip, "--max-tokens", 3, requests=1)
    assert status == 0 and saw["voice_to_voice_ms"]["p50"] >= saw["first_sound_ms"]["p50"] > 0
    assert saw["server_ms"]["total"]["p50"] > 0


def test_translation_endpoints(probed, translating):
    with running(translating) as url:
        status, saw = probed(f"{url}/translate", f"{url}/v2", requests=1)
    assert status == 0 and [run["kind"] for run in saw["runs"]] == ["libretranslate", "deepl"]
