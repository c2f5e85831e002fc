"""Speaks a clip into a new Realtime call, in real time, and times the answer."""

import asyncio
import json
import time
from base64 import b64encode
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, cycle
from typing import Any

import numpy as np
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from quickturn.audio import wire
from quickturn.audio.samples import LISTENING_RATE, Samples, resample, silence
from quickturn.lab.clips import Clip
from quickturn.lab.probe.attempt import Attempt, Failure, expecting, refusal
from quickturn.lab.probe.dialer import Dialer, tls_failure
from quickturn.lab.probe.endpoints import Endpoint
from quickturn.lab.probe.http import MAX_REPLY_BYTES
from quickturn.lab.probe.playback import RATE
from quickturn.lab.probe.turn import Turn, session_failure
from quickturn.lab.probe.workload import Workload

PACKET_S = 0.02
ROOM_NOISE = 3e-4  # a microphone is never digitally silent
_BEFORE_S = 0.5
_SETUP_S = 15


def _packets(samples: Samples) -> list[str]:
    """Encoded ahead, so that many callers cost the probe little."""
    size = round(PACKET_S * RATE)
    samples = np.pad(samples, (0, -len(samples) % size))
    heard = samples + np.random.default_rng(0).normal(0, ROOM_NOISE, len(samples)).astype(
        np.float32
    )
    audio = (b64encode(wire.encode(row, "pcm16")).decode() for row in heard.reshape(-1, size))
    return [json.dumps({"type": "input_audio_buffer.append", "audio": text}) for text in audio]


class _Utterance:
    def __init__(self, clip: Clip) -> None:
        samples, end_s = clip.speech()
        sound = np.pad(resample(samples, LISTENING_RATE, RATE), (round(_BEFORE_S * RATE), 0))
        self.packets, self.end_s, self.language = _packets(sound), _BEFORE_S + end_s, clip.language


class Realtime(Endpoint):
    def __init__(self, dialer: Dialer, workload: Workload) -> None:
        super().__init__(dialer, workload)
        self._utterances = [_Utterance(clip) for clip in workload.clips]
        self._quiet = _packets(silence(2 * RATE))
        url = self.target.url
        usual = "gpt-realtime" if url.host == "api.openai.com" else None
        self.model = self.model or url.params.get("model") or usual
        self._url = url.copy_set_param("model", self.model) if self.model else url

    def patience_s(self, attempt: Attempt) -> float:
        return self._utterance(attempt).end_s + self.workload.timeout_s + _SETUP_S

    async def measure(self, attempt: Attempt) -> None:
        try:
            async with asyncio.timeout(min(self.workload.timeout_s, _SETUP_S)):
                socket = await self._open(attempt)
            async with socket:
                await self._call(socket, attempt)
        except ConnectionClosed as closed:
            cause = f": {closed.rcvd}" if closed.rcvd else ""
            raise Failure("broken_stream", f"The call closed before the answer{cause}.") from None

    async def _call(self, socket: ClientConnection, attempt: Attempt) -> None:
        utterance, patience_s = self._utterance(attempt), self.workload.timeout_s
        async with asyncio.timeout(patience_s):
            with expecting("a Realtime event"):
                while (event := json.loads(await socket.recv()))["type"] != "session.created":
                    if event["type"] == "error":
                        raise session_failure(event)
        attempt.ms["session_ms"] = attempt.elapsed_ms()
        if session := self._session(utterance):
            update = {"type": "session.update", "session": {"type": "realtime"} | session}
            await socket.send(json.dumps(update))
        started_s = time.perf_counter()
        turn = Turn(started_s + utterance.end_s)
        packets = chain(utterance.packets, cycle(self._quiet))
        speaking = asyncio.create_task(_speak(socket, packets, started_s))
        try:
            async with asyncio.timeout(utterance.end_s + patience_s):
                while not turn.over:
                    message = await socket.recv()
                    now_s = time.perf_counter()
                    with expecting("a Realtime event"):
                        turn.hear(json.loads(message), now_s)
        except TimeoutError:
            detail = f"No whole answer came within {patience_s:g} s of the end of speech."
            raise Failure("no_reply", detail) from None
        finally:
            speaking.cancel()
            attempt.counts["cut_off"] = int(turn.cut_off)
        turn.record(attempt)

    def _utterance(self, attempt: Attempt) -> _Utterance:
        return self._utterances[attempt.index % len(self._utterances)]

    def _session(self, utterance: _Utterance) -> dict[str, Any]:
        work = self.workload
        language = work.source or utterance.language
        hearing = {"input": {"transcription": {"model": "whisper-1", "language": language}}}
        return work.fields(
            instructions=work.instructions,
            max_output_tokens=work.max_tokens,
            audio=hearing if language else None,
        )

    async def _open(self, attempt: Attempt) -> ClientConnection:
        plain, times = await self.dialer.dial()
        tls, dialled_s = self.dialer.tls, time.perf_counter()

        class Timed(ClientConnection):
            def connection_made(self, transport: asyncio.BaseTransport) -> None:
                if tls:
                    times["tls_ms"] = (time.perf_counter() - dialled_s) * 1000
                super().connection_made(transport)

        try:
            return await connect(
                self.target.spelled(self._url),
                sock=plain,
                ssl=tls,
                additional_headers=attempt.headers | self.target.authorization,
                create_connection=Timed,
                compression=None,
                max_size=MAX_REPLY_BYTES,
                open_timeout=None,
                close_timeout=1,
            )
        except InvalidStatus as error:
            raise refusal(error.response.status_code, bytes(error.response.body)) from None
        except (OSError, ValueError, WebSocketException) as error:
            if tls and "tls_ms" not in times and isinstance(error, OSError):
                raise tls_failure(error) from None
            raise Failure("broken_stream", f"The socket did not open: {error}.") from None


async def _speak(socket: ClientConnection, packets: Iterable[str], started_s: float) -> None:
    with suppress(ConnectionClosed):  # the listener reports it
        for count, packet in enumerate(packets, 1):
            # A microphone gives up a packet only once the whole of it has been spoken.
            await asyncio.sleep(started_s + count * PACKET_S - time.perf_counter())
            await socket.send(packet)
