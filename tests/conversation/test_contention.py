import asyncio

import numpy as np
import pytest

from quickturn.audio import wire
from quickturn.audio.samples import LISTENING_RATE, silence
from quickturn.conversation import events as e
from quickturn.conversation import playback
from quickturn.conversation.contention import Contention
from quickturn.runtime.scheduler import Scheduler
from quickturn.server.realtime.client_events import PcmFormat
from quickturn.server.realtime.session import InputDecoder
from tests.conversation.calling import PACKET

QUESTION = "What is the capital of France?"


async def hear_at_once(call, audio):
    for start in range(0, len(audio), PACKET):
        await call.conversation.hear(audio[start : start + PACKET])
        await asyncio.sleep(0)


@pytest.fixture
def passes(engine, monkeypatch):
    """The hints of each pass of the recogniser, while the cores are contended."""
    monkeypatch.setattr(Contention, "is_high", True)
    hints = []
    run = engine.scheduler.run

    def watched(steps, *arguments, **options):
        if steps.__name__ == "recognise":
            hints.append(steps.gi_frame.f_locals["hints"])
        return run(steps, *arguments, **options)

    monkeypatch.setattr(engine.scheduler, "run", watched)
    return hints


@pytest.mark.parametrize(
    ("calls", "load", "is_high"), [(2, 1, False), (3, 0.2, False), (3, 1, True)]
)
def test_contention_takes_several_calls_and_busy_cores(engine, monkeypatch, calls, load, is_high):
    monkeypatch.setattr(Scheduler, "load", lambda *_: load)
    contention = Contention(engine.scheduler)
    for call in range(calls + 1):
        contention.note_turn(call)
    contention.forget(0)
    assert contention.is_high is is_high


async def test_on_contended_cores_a_turn_is_recognised_only_at_its_checks(call, say, passes):
    await call.configure(in_real_time=False)
    await hear_at_once(call, np.pad(say(QUESTION), (0, 2 * LISTENING_RATE)))
    ended = await call.until(e.ReplyEnded, microphone=False)
    assert call.all(e.TurnCommitted)[0].item.text == QUESTION
    assert "Paris" in ended.item.text
    assert 1 <= len(passes) <= 2
    assert all(hints.summarised and not hints.final for hints in passes)


async def test_on_contended_cores_a_client_may_commit_before_the_first_check(call, say, passes):
    await call.configure(in_real_time=False, silence_ms=2000)
    speech = say(QUESTION)
    end = np.flatnonzero(np.abs(speech) > 0.05)[-1]
    await hear_at_once(call, speech[:end])
    while not call.conversation._backend._listener.turn.paused:
        await hear_at_once(call, silence(PACKET))
    await call.conversation.commit()
    assert (await call.until(e.TurnCommitted, microphone=False)).item.text == QUESTION


async def test_a_quiet_room_is_heard_in_runs_and_a_sound_at_once(call):
    decoder = InputDecoder(PcmFormat())
    sizes = []

    async def send(packet):
        async for samples in decoder.decode(wire.encode(packet, "pcm16"), conversation.room_db):
            sizes.append(len(samples))
            await conversation.hear(samples)

    conversation = call.conversation
    room = np.random.default_rng(0).normal(0, 1e-3, (103, 480)).astype(np.float32)
    for packet in room:
        await send(packet)
    await send(10 * room[0])
    assert len(sizes) < 30 and not decoder.has_gathered
    assert sum(sizes) == pytest.approx(104 * PACKET, abs=32)
    await call.configure(detect_turns=False)
    assert conversation.room_db == -np.inf


async def test_a_reply_is_made_only_a_little_ahead_of_its_playback(engine, call, monkeypatch):
    rests_s = asyncio.Queue()
    wait = playback.Playback.wait_until_needed

    async def watched(self, ahead_s):
        if self.unplayed_s > ahead_s:
            rests_s.put_nowait(ahead_s)
        await wait(self, ahead_s)
        assert self.unplayed_s <= ahead_s

    monkeypatch.setattr(playback.Playback, "wait_until_needed", watched)
    await call.configure(max_tokens=400)
    await call.conversation.hear(silence(PACKET))
    call.conversation.add(e.Item("ask", "user", "Write a long story about a lighthouse."))
    await call.conversation.respond()
    reply = call.conversation._backend.responder.latest
    reply.playback.pause()  # so that the clock plays no part
    async with asyncio.timeout(60):
        while await rests_s.get() != playback.TEXT_AHEAD_S:
            pass
    assert not reply.writing.done() and not reply.error
    assert reply.playback.duration_s < playback.SOUND_AHEAD_S + 2
