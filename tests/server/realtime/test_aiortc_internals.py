"""Each use of a private part of aiortc or aioice has an effect here, which a change would undo."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from aiortc import RTCSessionDescription

from quickturn.audio.samples import silence
from quickturn.server.realtime import webrtc
from quickturn.server.realtime.webrtc import FRAME_S, FRAME_SAMPLES, IceConfig, WebRtcPeer
from tests.harness.realtime_client import WebRtcClient

LOOPBACK = "127.0.0.1"
PATIENCE_S = 20


@asynccontextmanager
async def connected():
    """Yield a caller, the peer that answered it, and the SDP answer."""
    caller = WebRtcClient()
    peer = WebRtcPeer(IceConfig([LOOPBACK], []))
    opened = asyncio.Event()
    caller.channel.on("open", opened.set)
    try:
        async with asyncio.timeout(PATIENCE_S):
            await peer.take_offer(await caller.offer())
            answer = await peer.answer()
            await caller.connection.setRemoteDescription(RTCSessionDescription(answer, "answer"))
            await opened.wait()
            yield caller, peer, answer
    finally:
        await caller.connection.close()
        await peer.close()


async def test_sockets_are_opened_only_on_the_given_addresses():
    async with connected() as (_, _, answer):
        candidates = [line for line in answer.splitlines() if line.startswith("a=candidate:")]
    assert {line.split()[4] for line in candidates} == {LOOPBACK}  # which aioice itself leaves out


async def test_audio_is_heard_without_waiting_for_more_packets():
    async with connected() as (caller, peer, _):
        for _ in range(2):  # aiortc's own buffer releases nothing before the fifth
            await caller.speak(silence(FRAME_SAMPLES))
        assert (await peer.microphone.recv()).samples == FRAME_SAMPLES


async def test_a_caller_far_ahead_loses_its_oldest_audio(monkeypatch):
    monkeypatch.setattr(webrtc, "MAX_UNHEARD_FRAMES", 3)
    async with connected() as (caller, peer, _):
        for _ in range(20):
            await caller.speak(silence(FRAME_SAMPLES))
        await asyncio.sleep(1)
        times_s = [(await peer.microphone.recv()).time for _ in range(3)]
    assert times_s[0] > 3 * FRAME_S
    assert times_s[2] - times_s[0] == pytest.approx(2 * FRAME_S)


def test_the_server_starts_without_importing_aiortc():
    script = "import sys, quickturn.server.app; print({'aiortc', 'aioice'} & set(sys.modules))"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout.strip() == "set()"
