"""What the web app needs of the server, and any other client may use."""

import asyncio
import socket

import httpx
import pysubs2
import pytest

from quickturn.server.app import compressed
from quickturn.server.hosting.listener import local_url
from quickturn.server.hosting.runner import hosted
from quickturn.server.responses import event_stream
from tests.server.dialogue import serving_with

SUBTITLES = "/v1/realtime/translations/subtitles"


def test_text_is_compressed_if_asked_and_sound_is_not(http):
    packed = http.get("/assets/app.js")
    plain = http.get("/assets/app.js", headers={"accept-encoding": "identity"})
    assert packed.text == plain.text
    assert packed.num_bytes_downloaded < plain.num_bytes_downloaded / 2
    speech = http.post("/v1/audio/speech", json={"input": "Hi.", "response_format": "pcm"})
    assert "content-encoding" not in speech.headers


def test_each_event_of_a_compressed_stream_can_be_read_before_the_next_is_made():
    read = asyncio.Queue()

    async def events():
        loops.append(asyncio.get_running_loop())
        for number in range(3):
            yield number
            await read.get()

    async def app(scope, receive, send):
        if scope["type"] == "http":
            await event_stream(events())(scope, receive, send)

    loops = []
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        hosted(compressed(app), listener),
        httpx.stream("GET", local_url(listener), timeout=60) as stream,
    ):
        assert stream.headers["content-encoding"] == "gzip"
        lines = filter(None, stream.iter_lines())
        for number in range(3):
            assert next(lines) == f"data: {number}"
            loops[0].call_soon_threadsafe(read.put_nowait, None)


def test_a_key_sees_only_its_own_recent_traces(engine):
    ann, bob = ({"authorization": f"Bearer {key}"} for key in ("ann", "bob"))
    with serving_with(engine, api_keys="ann,bob") as url, httpx.Client(base_url=url) as http:
        assert {http.get(path).status_code for path in ("/status", "/traces/recent")} == {401}
        http.get("/v1/models", headers=ann)
        http.post("/v1/audio/speech", json={"input": "Hi."}, headers=ann, timeout=60)
        recent = http.get("/traces/recent", headers=ann).json()
        assert http.get("/traces/recent", headers=bob).json()["traces"] == []
        assert http.get("/traces/recent?window_s=0.000001", headers=ann).json()["apis"] == []
        assert http.get("/traces/recent?limit=many", headers=ann).status_code == 400
    [summary], [trace] = recent["apis"], recent["traces"]
    assert (summary["api"], summary["count"], summary["p95_ms"]) == (
        "speech",
        1,
        pytest.approx(trace["wait_ms"], abs=0.2),
    )
    drawn_ms = sum(span["end_ms"] - span["start_ms"] for span in trace["spans"])
    assert drawn_ms == pytest.approx(trace["wait_ms"], abs=1)


def test_sentences_become_subtitles_in_order(http):
    sentences = [
        {"start_ms": 5000, "end_ms": 4000, "text": "Second\n\n<i>line</i>."},
        {"start_ms": 1000, "end_ms": 3000, "text": "Hello.", "translation": "你好。"},
        {"start_ms": 9000, "end_ms": 9500, "text": " "},
    ]
    text = http.post(SUBTITLES, json={"sentences": sentences, "bilingual": True}).text
    first, second = pysubs2.SSAFile.from_string(text, "srt")
    assert (first.start, second.start, first.plaintext) == (1000, 5000, "Hello.\n你好。")
    assert second.plaintext.replace("\u2060", "") == "Second <i>line</i>."
    refused = http.post(SUBTITLES, json={"sentences": [sentences[0] | {"start_ms": -1}]})
    assert refused.json()["error"]["param"] == "sentences.0.start_ms"
