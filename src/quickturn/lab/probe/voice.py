"""Probes of endpoints that answer with sound."""

import asyncio
import json
import re
import time
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from quickturn.audio import wire
from quickturn.audio.samples import LISTENING_RATE, Samples, resample, silence
from quickturn.lab.clips import Clip
from quickturn.lab.probe.client import (
    MAX_REPLY_BYTES,
    Dialer,
    ProbeAttempt,
    ProbeFailure,
    checked_stages,
    expecting,
    message_of,
    refusal,
    tls_failure,
)
from quickturn.lab.probe.endpoints import EndpointProbe, HttpProbe, Workload

RATE = 24_000  # of the PCM in OpenAI's speech and Realtime APIs
AUDIBLE_LEVEL = 0.02
GAPLESS_S = 3.0
NATURAL_PAUSE_S = 0.35
_STALL_S = 0.05
_AFTER_FILLER_S = 0.25


def _starts(
    arrivals_s: Sequence[float], lengths_s: Sequence[float]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each chunk's place in the audio, and what to add to a place to get the time it is heard."""
    places_s = np.cumsum([0.0, *lengths_s[:-1]])
    return places_s, np.maximum.accumulate(np.asarray(arrivals_s) - places_s)


def count_stalls(arrivals_s: Sequence[float], lengths_s: Sequence[float]) -> int:
    """How often the loudspeaker runs dry."""
    return int((np.diff(_starts(arrivals_s, lengths_s)[1]) > _STALL_S).sum())


class SimulatedPlayback:
    """Times are on the clock of the arrivals. A place is a number of seconds into the audio."""

    def __init__(self, chunks: Sequence[tuple[float, Samples]], rate: int = RATE) -> None:
        arrivals_s, pieces = zip(*chunks, strict=True)
        self._places_s, self._shifts_s = _starts(arrivals_s, [len(p) / rate for p in pieces])
        self._loud_s = np.flatnonzero(np.abs(np.concatenate(pieces)) > AUDIBLE_LEVEL) / rate

    def first_sound_s(self) -> float | None:
        return float(self._heard_s(self._loud_s[:1])[0]) if len(self._loud_s) else None

    def gapless_s(self, after_place_s: float = 0) -> float | None:
        """The first sound, if playback starts late enough to have no gap for three seconds."""
        loud_s = self._loud_s[self._loud_s >= after_place_s]
        if not len(loud_s):
            return None
        return float(loud_s[0] + self._shifts_s[self._places_s <= loud_s[0] + GAPLESS_S][-1])

    def answer_s(self, after_place_s: float = 0) -> float | None:
        """The first sound, put off by every gap and long silence in the three seconds after it.

        So an early noise that is followed by a wait gains nothing.
        """
        if (gapless_s := self.gapless_s(after_place_s)) is None:
            return None
        loud_s = self._loud_s[self._loud_s >= after_place_s]
        silences_s = np.diff(loud_s[loud_s < loud_s[0] + GAPLESS_S]) - NATURAL_PAUSE_S
        return gapless_s + float(silences_s[silences_s > 0].sum())

    def stalls(self, after_place_s: float = 0) -> int:
        late = np.diff(self._shifts_s) > _STALL_S
        return int((late & (self._places_s[1:] > after_place_s + _STALL_S)).sum())

    def place_after_first_pause_s(self) -> float | None:
        pauses = np.flatnonzero(np.diff(self._heard_s(self._loud_s)) > _AFTER_FILLER_S)
        return float(self._loud_s[pauses[0] + 1]) if len(pauses) else None

    def _heard_s(self, places_s: NDArray[np.float64]) -> NDArray[np.float64]:
        # Half a sample's margin, so that rounding cannot put a chunk's start in the chunk before.
        chunks = np.searchsorted(self._places_s, places_s + 0.5 / 48_000, "right") - 1
        return places_s + self._shifts_s[chunks]


_ENOUGH_S = GAPLESS_S + 0.5
# Other servers do not announce a filler, so it is known by its words.
_FILLER = re.compile(
    r"\W*(?:(?:ok|okay|sure|well|right|好的?)\W+)?"
    r"(?:h+m+|u+[hm]+|(?:just )?(?:one|a) (?:moment|sec|second)(?:,? please)?|hold on|hang on"
    r"|let(?: me|['’]s) (?:just )?(?:check|see|think|look)(?: (?:that|into|up|on|for|you|it))*"
    r"|嗯+|请?稍等(?:一下)?|(?:让?我)(?:看|查|想)(?:看|查|想|一下))(?:\s*[.,!…。，！]+|\s*$)",
    re.IGNORECASE,
)


class ProbedTurn:
    def __init__(self, speech_end_s: float) -> None:
        self.over = False
        self._speech_end_s = speech_end_s
        self._chunks: list[tuple[float, Samples]] = []
        self._length_s = 0.0
        self._said = ""
        self._filler_end_s: float | None = None  # if the server has announced one
        self._responses = 0
        self._too_early: set[object] = set()
        self._server_ms: dict[str, float] = {}
        self._trace_id: str | None = None

    @property
    def cut_off(self) -> bool:
        return bool(self._too_early)

    def hear(self, event: dict[str, Any], now_s: float) -> None:
        response = event.get("response") or {}
        response_id = event.get("response_id") or response.get("id") or self._responses
        match event["type"]:
            case "error":
                raise session_failure(event)
            case "response.created":
                self._responses += 1
            case _ if response_id in self._too_early:
                pass
            case "response.output_audio.delta" | "response.audio.delta":
                if now_s < self._speech_end_s:
                    self._drop(response_id)
                else:
                    self._add(now_s, b64decode(event["delta"]))
            case "response.output_audio_transcript.delta" | "response.audio_transcript.delta":
                self._said += event["delta"]
            case "quickturn.filler":
                self._filler_end_s = self._length_s + event["duration_ms"] / 1000
            case "quickturn.turn.timing":
                self._server_ms = checked_stages(
                    event["stages_ms"] | {"total": event["latency_ms"]}
                )
                self._trace_id = event.get("trace_id")
            case "response.done" if response.get("status") == "failed":
                cause = message_of(response.get("status_details"))
                raise ProbeFailure("server_error", f"The response failed: {cause}")
            case "response.done" if not self._chunks:
                self._said, self._filler_end_s = "", None
            case "response.done" if response.get("status") == "cancelled":
                self._drop(response_id)  # it answered an earlier part, and the rest stopped it
            case "response.done":
                self.over = not _FILLER.fullmatch(self._said.strip())

    def record(self, attempt: ProbeAttempt) -> None:
        playback = SimulatedPlayback(self._chunks)
        filler_end_s = self._filler_end_s
        if filler_end_s is None and _FILLER.match(self._said):
            filler_end_s = playback.place_after_first_pause_s() or 0
        attempt.counts["fillers"] = int(filler_end_s is not None)
        first_s, answer_s = playback.first_sound_s(), playback.answer_s(filler_end_s or 0)
        if first_s is None or answer_s is None:
            raise ProbeFailure("empty_reply", "The answer is silent.")
        attempt.counts["stalls"] = playback.stalls(filler_end_s or 0)
        attempt.ms["voice_to_voice_ms"] = (answer_s - self._speech_end_s) * 1000
        attempt.ms["first_sound_ms"] = (first_s - self._speech_end_s) * 1000
        attempt.server_ms = self._server_ms
        if re.fullmatch("[0-9a-f]{32}", str(self._trace_id)):
            attempt.trace_id, attempt.traced = str(self._trace_id), True

    def _add(self, now_s: float, pcm: bytes) -> None:
        samples = np.frombuffer(pcm, "<i2") / np.float32(32_768)
        self._chunks.append((now_s, samples))
        self._length_s += len(samples) / RATE
        unknown_s = GAPLESS_S if _FILLER.match(self._said) else 0
        self.over = self._length_s > (self._filler_end_s or unknown_s) + _ENOUGH_S

    def _drop(self, response_id: object) -> None:
        self._too_early.add(response_id)
        self._chunks, self._length_s, self._said, self._filler_end_s = [], 0, "", None


def session_failure(event: dict[str, Any]) -> ProbeFailure:
    """OpenAI accepts the socket first, and only then refuses the key."""
    error = event.get("error")
    code = f"{error.get('code')} {error.get('type')}" if isinstance(error, dict) else ""
    for sign, name in (
        ("api_key", "bad_key"),
        ("rate_limit", "rate_limited"),
        ("quota", "rate_limited"),
        ("invalid_request", "refused"),
    ):
        if sign in code:
            return ProbeFailure(name, message_of(event))
    return ProbeFailure("server_error", message_of(event))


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


class RealtimeProbe(EndpointProbe):
    def __init__(self, dialer: Dialer, workload: Workload) -> None:
        super().__init__(dialer, workload)
        self._utterances = [_Utterance(clip) for clip in workload.clips]
        self._quiet = _packets(silence(2 * RATE))
        url = self.target.url
        usual = "gpt-realtime" if url.host == "api.openai.com" else None
        self.model = self.model or url.params.get("model") or usual
        self._url = url.copy_set_param("model", self.model) if self.model else url

    def patience_s(self, attempt: ProbeAttempt) -> float:
        return self._utterance(attempt).end_s + self.workload.timeout_s + _SETUP_S

    async def measure(self, attempt: ProbeAttempt) -> None:
        try:
            async with asyncio.timeout(min(self.workload.timeout_s, _SETUP_S)):
                socket = await self._open(attempt)
            async with socket:
                await self._call(socket, attempt)
        except ConnectionClosed as closed:
            cause = f": {closed.rcvd}" if closed.rcvd else ""
            raise ProbeFailure(
                "broken_stream", f"The call closed before the answer{cause}."
            ) from None

    async def _call(self, socket: ClientConnection, attempt: ProbeAttempt) -> None:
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
        turn = ProbedTurn(started_s + utterance.end_s)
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
            raise ProbeFailure("no_reply", detail) from None
        finally:
            speaking.cancel()
            attempt.counts["cut_off"] = int(turn.cut_off)
        turn.record(attempt)

    def _utterance(self, attempt: ProbeAttempt) -> _Utterance:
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

    async def _open(self, attempt: ProbeAttempt) -> ClientConnection:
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
            raise ProbeFailure("broken_stream", f"The socket did not open: {error}.") from None


async def _speak(socket: ClientConnection, packets: Iterable[str], started_s: float) -> None:
    with suppress(ConnectionClosed):  # the listener reports it
        for count, packet in enumerate(packets, 1):
            # A microphone gives up a packet only once the whole of it has been spoken.
            await asyncio.sleep(started_s + count * PACKET_S - time.perf_counter())
            await socket.send(packet)


_WAV_HEADER_BYTES = 44


class SpeechProbe(HttpProbe):
    def __init__(self, dialer: Dialer, workload: Workload) -> None:
        super().__init__(dialer, workload)
        self.model = self.model or "tts-1"

    async def measure(self, attempt: ProbeAttempt) -> None:
        text = self.workload.text(attempt.index)
        body = self.workload.fields(
            model=self.model, input=text, voice="alloy", response_format="pcm"
        )
        arrivals_s: list[float] = []
        lengths_s, size = [], 0
        async with self.http.request(attempt, json=body) as reply:
            if reply.media_type.startswith("text/") or reply.media_type.endswith("json"):
                raise ProbeFailure("bad_reply", f"The reply is {reply.media_type}, not audio.")
            async for chunk in reply.chunks():
                size += len(chunk)
                if size > _WAV_HEADER_BYTES:  # a header can be sent before any work is done
                    arrivals_s.append(attempt.elapsed_ms() / 1000)
                    lengths_s.append(len(chunk) / 2 / RATE)
            attempt.ms["total_ms"] = attempt.elapsed_ms()
        if not arrivals_s:
            raise ProbeFailure("empty_reply", "The reply holds no audio.")
        attempt.ms["first_audio_ms"] = arrivals_s[0] * 1000
        if body.get("response_format") == "pcm":
            attempt.counts["stalls"] = count_stalls(arrivals_s, lengths_s)
