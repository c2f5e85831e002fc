"""The probes of endpoints that answer with sound, timed as a listener would hear it."""

import asyncio
import json
import re
import time
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from itertools import chain, cycle
from typing import Any

import httpx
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
    ProbeHttpClient,
    checked_stages,
    expecting,
    message_of,
    refusal,
    tls_failure,
)
from quickturn.lab.probe.endpoints import EndpointProbe, HttpProbe, Workload, listed_model
from quickturn.models.remote.listing import OPENAI_HOST, realtime_transcription

RATE = 24_000  # of the PCM in OpenAI's speech and Realtime APIs
AUDIBLE_LEVEL = 0.02
GAPLESS_S = 3.0  # a reply is judged by this much of its sound
NATURAL_PAUSE_S = 0.35
_ENOUGH_S = GAPLESS_S + 0.5
_STALL_S = 0.05
_PAUSE_AFTER_FILLER_S = 0.25
_WAV_HEADER_BYTES = 44

PACKET_S = 0.02
ROOM_NOISE = 3e-4  # a microphone is never digitally silent
_LEAD_IN_S = 0.5
_SETUP_S = 15

# Other servers do not announce a filler, so it is known by its words.
_FILLER = re.compile(
    r"\W*(?:(?:ok|okay|sure|well|right|好的?)\W+)?"
    r"(?:h+m+|u+[hm]+|(?:just )?(?:one|a) (?:moment|sec|second)(?:,? please)?|hold on|hang on"
    r"|let(?: me|['’]s) (?:just )?(?:check|see|think|look)(?: (?:that|into|up|on|for|you|it))*"
    r"|嗯+|请?稍等(?:一下)?|(?:让?我)(?:看|查|想)(?:看|查|想|一下))(?:\s*[.,!…。，！]+|\s*$)",
    re.IGNORECASE,
)
# By a part of a Realtime error's code or type.
_FAILURES_BY_CODE = {
    "api_key": "bad_key",
    "rate_limit": "rate_limited",
    "quota": "rate_limited",
    "invalid_request": "refused",
}


class SimulatedPlayback:
    """Works out when a listener hears audio whose chunks are each played as soon as they can be.

    Times are on the clock of the chunks' arrivals. An offset is a number of seconds into the audio.
    """

    def __init__(self, chunks: Sequence[tuple[float, Samples]], rate: int = RATE) -> None:
        arrivals_s, pieces = zip(*chunks, strict=True)
        lengths_s = [len(piece) / rate for piece in pieces]
        self._offsets_s, self._shifts_s = _schedule(arrivals_s, lengths_s)
        is_audible = np.abs(np.concatenate(pieces)) > AUDIBLE_LEVEL
        self._audible_s = np.flatnonzero(is_audible) / rate  # the offset of each such sample

    def first_sound_s(self) -> float | None:
        """Return when the first audible sample is heard, or None if all is silence."""
        if not len(self._audible_s):
            return None
        return float(self._heard_s(self._audible_s[:1])[0])

    def gapless_s(self, after_offset_s: float = 0) -> float | None:
        """Return when the first sound comes, if playback waits so as to have no gap for 3 s."""
        audible_s = self._audible_s[self._audible_s >= after_offset_s]
        if not len(audible_s):
            return None
        needed_shifts_s = self._shifts_s[self._offsets_s <= audible_s[0] + GAPLESS_S]
        return float(audible_s[0] + needed_shifts_s[-1])

    def answer_s(self, after_offset_s: float = 0) -> float | None:
        """Return when the first sound comes, put off by each gap and long silence in the next 3 s.

        So an early noise that is followed by a wait gains nothing.
        """
        gapless_s = self.gapless_s(after_offset_s)
        if gapless_s is None:
            return None
        audible_s = self._audible_s[self._audible_s >= after_offset_s]
        silences_s = np.diff(audible_s[audible_s < audible_s[0] + GAPLESS_S])
        excess_s = silences_s - NATURAL_PAUSE_S
        return gapless_s + float(excess_s[excess_s > 0].sum())

    def stalls(self, after_offset_s: float = 0) -> int:
        """Count the times that the loudspeaker runs dry after this offset."""
        is_late = np.diff(self._shifts_s) > _STALL_S
        is_after = self._offsets_s[1:] > after_offset_s + _STALL_S
        return int(np.count_nonzero(is_late & is_after))

    def offset_after_first_pause_s(self) -> float | None:
        """Return the offset at which sound resumes after the first pause that a listener hears."""
        pauses = np.flatnonzero(np.diff(self._heard_s(self._audible_s)) > _PAUSE_AFTER_FILLER_S)
        return float(self._audible_s[pauses[0] + 1]) if len(pauses) else None

    def _heard_s(self, offsets_s: NDArray[np.float64]) -> NDArray[np.float64]:
        # Half a sample's margin, so that rounding cannot put a chunk's start in the chunk before.
        chunks = np.searchsorted(self._offsets_s, offsets_s + 0.5 / 48_000, "right") - 1
        return offsets_s + self._shifts_s[chunks]


def _schedule(
    arrivals_s: Sequence[float], lengths_s: Sequence[float]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each chunk's offset, and the shift from an offset in it to the time it is heard."""
    offsets_s = np.cumsum([0.0, *lengths_s[:-1]])
    return offsets_s, np.maximum.accumulate(np.asarray(arrivals_s) - offsets_s)


class SpeechProbe(HttpProbe):
    """Times OpenAI's `/audio/speech`: its first audio, and how often playback would run dry."""

    async def prepare(self, attempt: ProbeAttempt) -> None:
        await self._choose_speech_model(attempt, "speech")

    async def measure(self, attempt: ProbeAttempt) -> None:
        text = self.workload.text(attempt.index)
        body = self.workload.fields(
            model=self.model, input=text, voice="alloy", response_format="pcm"
        )
        arrivals_s: list[float] = []
        lengths_s: list[float] = []
        size_bytes = 0
        async with self.http.request(attempt, json=body) as reply:
            if reply.media_type.startswith("text/") or reply.media_type.endswith("json"):
                raise ProbeFailure("bad_reply", f"The reply is {reply.media_type}, not audio.")
            async for chunk in reply.chunks():
                size_bytes += len(chunk)
                if size_bytes > _WAV_HEADER_BYTES:  # a header can be sent before any work is done
                    arrivals_s.append(attempt.elapsed_ms() / 1000)
                    lengths_s.append(len(chunk) / 2 / RATE)
            attempt.ms["total_ms"] = attempt.elapsed_ms()
        if not arrivals_s:
            raise ProbeFailure("empty_reply", "The reply holds no audio.")
        attempt.ms["first_audio_ms"] = arrivals_s[0] * 1000
        if body.get("response_format") == "pcm":
            _, shifts_s = _schedule(arrivals_s, lengths_s)
            attempt.counts["stalls"] = int(np.count_nonzero(np.diff(shifts_s) > _STALL_S))


class ProbedTurn:
    """Follows the reply to one spoken turn through Realtime events. It has no I/O and no clock."""

    def __init__(self, speech_end_s: float) -> None:
        self.over = False  # whether enough of the answer has come to time it
        self._speech_end_s = speech_end_s
        self._chunks: list[tuple[float, Samples]] = []  # each with its arrival
        self._length_s = 0.0
        self._transcript = ""
        self._filler_end_s: float | None = None  # an offset, if the server has announced a filler
        self._response_count = 0
        self._too_early: set[object] = set()  # the ids of responses that cut the caller off
        self._server_ms: dict[str, float] = {}
        self._trace_id: str | None = None

    @property
    def cut_off(self) -> bool:
        """Whether the server answered before the caller had finished."""
        return bool(self._too_early)

    def hear(self, event: dict[str, Any], now_s: float) -> None:
        """Take in a server event that arrived at this time. An error raises `ProbeFailure`."""
        response = event.get("response") or {}
        response_id = event.get("response_id") or response.get("id") or self._response_count
        match event["type"]:
            case "error":
                raise session_failure(event)
            case "response.created":
                self._response_count += 1
            case _ if response_id in self._too_early:
                pass
            case "response.output_audio.delta" | "response.audio.delta":
                if now_s < self._speech_end_s:
                    self._discard(response_id)
                else:
                    self._add_audio(now_s, b64decode(event["delta"]))
            case "response.output_audio_transcript.delta" | "response.audio_transcript.delta":
                self._transcript += event["delta"]
            case "quickturn.filler":
                self._filler_end_s = self._length_s + event["duration_ms"] / 1000
            case "quickturn.turn.timing":
                stages_ms = event["stages_ms"] | {"total": event["latency_ms"]}
                self._server_ms = checked_stages(stages_ms)
                self._trace_id = event.get("trace_id")
            case "response.done":
                self._end_response(response, response_id)

    def record(self, attempt: ProbeAttempt) -> None:
        """Note the turn's times in `attempt`. A filler is the first sound, but not the answer."""
        playback = SimulatedPlayback(self._chunks)
        filler_end_s = self._filler_end_s
        if filler_end_s is None and _FILLER.match(self._transcript):
            filler_end_s = playback.offset_after_first_pause_s() or 0
        attempt.counts["fillers"] = 0 if filler_end_s is None else 1
        first_sound_s = playback.first_sound_s()
        answer_s = playback.answer_s(filler_end_s or 0)
        if first_sound_s is None or answer_s is None:
            raise ProbeFailure("empty_reply", "The answer is silent.")
        attempt.counts["stalls"] = playback.stalls(filler_end_s or 0)
        attempt.ms["voice_to_voice_ms"] = (answer_s - self._speech_end_s) * 1000
        attempt.ms["first_sound_ms"] = (first_sound_s - self._speech_end_s) * 1000
        attempt.server_ms = self._server_ms
        if re.fullmatch("[0-9a-f]{32}", str(self._trace_id)):
            attempt.trace_id = str(self._trace_id)
            attempt.traced = True

    def _add_audio(self, now_s: float, pcm: bytes) -> None:
        samples = np.frombuffer(pcm, "<i2") / np.float32(32_768)
        self._chunks.append((now_s, samples))
        self._length_s += len(samples) / RATE
        unannounced_filler_s = GAPLESS_S if _FILLER.match(self._transcript) else 0
        self.over = self._length_s > (self._filler_end_s or unannounced_filler_s) + _ENOUGH_S

    def _end_response(self, response: dict[str, Any], response_id: object) -> None:
        status = response.get("status")
        if status == "failed":
            cause = message_of(response.get("status_details"))
            raise ProbeFailure("server_error", f"The response failed: {cause}")
        if not self._chunks:  # it had no sound, so the answer is still to come
            self._forget_response()
        elif status == "cancelled":  # it answered an earlier part, and the rest stopped it
            self._discard(response_id)
        else:
            self.over = not _FILLER.fullmatch(self._transcript.strip())

    def _discard(self, response_id: object) -> None:
        """Count a response as a cut-off, and ignore the rest of it."""
        self._too_early.add(response_id)
        self._forget_response()

    def _forget_response(self) -> None:
        self._chunks = []
        self._length_s = 0
        self._transcript = ""
        self._filler_end_s = None


def session_failure(event: dict[str, Any]) -> ProbeFailure:
    """Return the failure that a Realtime error event stands for.

    It can be a bad key, since OpenAI accepts the socket first and only then refuses the key.
    """
    error = event.get("error")
    code = f"{error.get('code')} {error.get('type')}" if isinstance(error, dict) else ""
    for part, name in _FAILURES_BY_CODE.items():
        if part in code:
            return ProbeFailure(name, message_of(event))
    return ProbeFailure("server_error", message_of(event))


class _EncodedClip:
    """A clip as Realtime messages. They are encoded ahead, so that many callers cost little."""

    def __init__(self, clip: Clip) -> None:
        samples, end_s = clip.speech()
        sound = np.pad(resample(samples, LISTENING_RATE, RATE), (round(_LEAD_IN_S * RATE), 0))
        self.packets = _packets(sound)
        self.speech_end_s = _LEAD_IN_S + end_s
        self.language = clip.language


def _packets(samples: Samples) -> list[str]:
    """Add a room's noise, and return an `input_audio_buffer.append` message for each 20 ms."""
    size = round(PACKET_S * RATE)
    samples = np.pad(samples, (0, -len(samples) % size))
    noise = np.random.default_rng(0).normal(0, ROOM_NOISE, len(samples)).astype(np.float32)
    packets = []
    for row in (samples + noise).reshape(-1, size):
        audio = b64encode(wire.encode(row, "pcm16")).decode()
        packets.append(json.dumps({"type": "input_audio_buffer.append", "audio": audio}))
    return packets


class RealtimeProbe(EndpointProbe):
    """Speaks a clip into a new Realtime call, in real time, and times the answer."""

    def __init__(self, dialer: Dialer, workload: Workload) -> None:
        super().__init__(dialer, workload)
        self._clips = [_EncodedClip(clip) for clip in workload.clips]
        self._quiet_packets = _packets(silence(2 * RATE))
        self.model = self.model or self.target.url.params.get("model")

    @property
    def _url(self) -> httpx.URL:
        url = self.target.url
        return url.copy_set_param("model", self.model) if self.model else url

    async def prepare(self, attempt: ProbeAttempt) -> None:
        """Choose a model for OpenAI, which has no default."""
        if self.model is None and self.target.url.host == OPENAI_HOST:
            with closing(ProbeHttpClient(self.dialer, reuse=False)) as http:
                self.model = await listed_model(http, self.target, attempt, "realtime")

    def timeout_s(self, attempt: ProbeAttempt) -> float:
        return self._clip_for(attempt).speech_end_s + self.workload.timeout_s + _SETUP_S

    async def measure(self, attempt: ProbeAttempt) -> None:
        try:
            async with asyncio.timeout(min(self.workload.timeout_s, _SETUP_S)):
                socket = await self._open(attempt)
            async with socket:
                await self._start_session(socket, attempt)
                await self._take_turn(socket, attempt)
        except ConnectionClosed as closed:
            cause = f": {closed.rcvd}" if closed.rcvd else ""
            detail = f"The call closed before the answer{cause}."
            raise ProbeFailure("broken_stream", detail) from None

    async def _start_session(self, socket: ClientConnection, attempt: ProbeAttempt) -> None:
        """Wait for the session, and send it whatever options the workload has."""
        workload = self.workload
        async with asyncio.timeout(workload.timeout_s):
            with expecting("a Realtime event"):
                while True:
                    event = json.loads(await socket.recv())
                    if event["type"] == "session.created":
                        break
                    if event["type"] == "error":
                        raise session_failure(event)
        attempt.ms["session_ms"] = attempt.elapsed_ms()
        language = workload.source or self._clip_for(attempt).language
        audio = {"input": {"transcription": realtime_transcription(None, language)}}
        options = workload.fields(
            instructions=workload.instructions,
            max_output_tokens=workload.max_tokens,
            audio=audio if language else None,
        )
        if options:
            update = {"type": "session.update", "session": {"type": "realtime"} | options}
            await socket.send(json.dumps(update))

    async def _take_turn(self, socket: ClientConnection, attempt: ProbeAttempt) -> None:
        """Send the clip and then a quiet room, and listen until the answer can be timed."""
        clip = self._clip_for(attempt)
        timeout_s = self.workload.timeout_s
        started_s = time.perf_counter()
        turn = ProbedTurn(started_s + clip.speech_end_s)
        packets = chain(clip.packets, cycle(self._quiet_packets))
        speaking = asyncio.create_task(_speak(socket, packets, started_s))
        try:
            async with asyncio.timeout(clip.speech_end_s + timeout_s):
                while not turn.over:
                    message = await socket.recv()
                    now_s = time.perf_counter()
                    with expecting("a Realtime event"):
                        turn.hear(json.loads(message), now_s)
        except TimeoutError:
            detail = f"No whole answer came within {timeout_s:g} s of the end of speech."
            raise ProbeFailure("no_reply", detail) from None
        finally:
            speaking.cancel()
            attempt.counts["cut_off"] = 1 if turn.cut_off else 0
        turn.record(attempt)

    def _clip_for(self, attempt: ProbeAttempt) -> _EncodedClip:
        return self._clips[attempt.index % len(self._clips)]

    async def _open(self, attempt: ProbeAttempt) -> ClientConnection:
        plain, times = await self.dialer.dial()
        tls = self.dialer.tls
        dialled_s = time.perf_counter()

        class TlsTimedConnection(ClientConnection):
            def connection_made(self, transport: asyncio.BaseTransport) -> None:
                if tls:  # asyncio calls this once the TLS handshake is over
                    times["tls_ms"] = (time.perf_counter() - dialled_s) * 1000
                super().connection_made(transport)

        try:
            return await connect(
                self.target.format_url(self._url),
                sock=plain,
                ssl=tls,
                additional_headers=attempt.headers | self.target.authorization,
                create_connection=TlsTimedConnection,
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
    """Send packets at the pace of a microphone, which gives one up only once it is all spoken."""
    with suppress(ConnectionClosed):  # the listener reports it
        for count, packet in enumerate(packets, 1):
            await asyncio.sleep(started_s + count * PACKET_S - time.perf_counter())
            await socket.send(packet)
