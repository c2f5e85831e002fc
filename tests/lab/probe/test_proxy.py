import asyncio
import os
import time
from urllib.parse import urlsplit

import httpx
import pytest

from quickturn.lab.probe.proxy import NetworkProfile, Proxy


async def test_bytes_arrive_whole_and_no_sooner_than_the_line_allows():
    async def echo(reader, writer):
        writer.write(await reader.read())
        writer.close()

    sent, line = os.urandom(200_000), NetworkProfile(20, 10, up_kbps=16_000, loss=0.05)
    async with await asyncio.start_server(echo, "127.0.0.1", 0) as server:
        with Proxy(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", line) as proxy:
            started_s = time.perf_counter()
            reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(proxy.url).port)
            writer.write(sent)
            writer.write_eof()
            assert await reader.read() == sent
            assert time.perf_counter() - started_s >= 0.1
            writer.close()


def test_a_stall_loses_nothing_and_offline_refuses_until_it_ends(url):
    with Proxy(url) as proxy, httpx.Client(base_url=proxy.url, timeout=30) as client:
        started_s = time.perf_counter()
        proxy.stall(0.1)
        assert client.get("models").is_success and time.perf_counter() - started_s >= 0.1
        proxy.change("offline")
        with pytest.raises(httpx.TransportError):
            client.get("models")
        proxy.change("none")
        assert client.get("models").is_success


def test_a_cut_in_mid_reply_is_a_broken_stream(probed, url, seen):
    async def cut_once_asked(proxy):
        while not seen:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        proxy.cut()

    async def both(proxy):
        probing = asyncio.to_thread(probed, proxy.url, "--model", "m", requests=1)
        return await asyncio.wait_for(asyncio.gather(probing, cut_once_asked(proxy)), 60)

    with Proxy(f"{url}?each_ms=60000") as proxy:
        (status, saw), _ = asyncio.run(both(proxy))
    assert (status, saw["failures"]) == (1, {"broken_stream": 1})
