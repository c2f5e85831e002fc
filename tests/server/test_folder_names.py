"""A server whose home and cache are under a Chinese folder name."""

import sys

import httpx
import pytest

from quickturn import Engine
from quickturn.runtime.settings import Settings
from tests.serving import running
from tests.support import MODELS, words
from tests.translating import T5


@pytest.mark.skipif(sys.platform == "win32", reason="A symbolic link needs a privilege")
def test_every_kind_of_model_and_the_stored_state_work(tmp_path, engine, translating):
    user = tmp_path / "张三 的文件"
    user.mkdir()
    (user / "缓存").symlink_to(Settings.load().cache)  # which the two fixtures have filled
    with (
        Engine(**MODELS, translator=T5, home=user / "数据", cache=user / "缓存") as own,
        running(own) as url,
        httpx.Client(base_url=url, timeout=None, trust_env=False) as http,
    ):
        speech = {"input": "What is the capital of France?", "response_format": "wav"}
        audio = http.post("/v1/audio/speech", json=speech).raise_for_status().content
        heard = http.post("/v1/audio/transcriptions", files={"file": ("问题.wav", audio)}).json()
        assert "france" in words(heard["text"])
        chat = {"messages": [{"role": "user", "content": speech["input"]}], "max_tokens": 12}
        assert "Paris" in http.post("/v1/chat/completions", json=chat).text
        text = {"q": "The house is small.", "source": "en", "target": "de"}
        assert "Haus" in http.post("/translate", json=text).json()["translatedText"]
        assert own.translation.memory.glossaries() == []
    assert any((user / "数据").iterdir())
