import asyncio
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.runtime.http import event_data, new_client, proxy_for


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(1, 40), st.sampled_from([b"\n", b"\r\n"]))
def test_events_do_not_depend_on_how_the_stream_is_cut(size, newline):
    stream = (newline * 2).join([b": ping", "data: a\u2028好".encode(), b"data:[DONE]", b""])

    async def chunks():
        for start in range(0, len(stream), size):
            yield stream[start : start + size]

    async def read():
        return [data async for data in event_data(chunks())]

    assert asyncio.run(read()) == ["a\u2028好".encode(), b"[DONE]"]


def test_the_environments_proxy_is_used_except_for_this_machine(monkeypatch):
    for name in "http_proxy", "https_proxy", "all_proxy", "no_proxy":
        monkeypatch.delenv(name.upper(), raising=False)
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("all_proxy", "127.0.0.1:1")
    assert proxy_for("https://models.example.com/v1") == "http://127.0.0.1:1"
    assert proxy_for("http://[::1]:8000") is None

    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        with new_client(url) as client:
            assert client.get(url).status_code == 501  # the server's own answer
