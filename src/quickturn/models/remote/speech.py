"""Recognition and synthesis on any server with OpenAI's audio API."""

import io
import wave
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import av
import numpy as np
from pydantic_core import from_json

from quickturn.audio import wire
from quickturn.audio.samples import LISTENING_RATE, Resampler, Samples, silence
from quickturn.models.recogniser import Hints, Hypothesis, TimedWord, in_time_of, paired, spread
from quickturn.models.remote.connection import RemoteConnection, RemoteFailure, Upload, retried
from quickturn.models.remote.listing import ANY_MODEL, RemoteJob, language_fields, ranked
from quickturn.text.languages import NAMES

SPEECH_RATE = 24_000  # of OpenAI's headerless audio
USUAL_VOICE = "alloy"
SLOWEST_CHARACTERS_PER_S = 30  # some servers send nothing until a sentence is whole
_MAX_HEADER_BYTES = 4096
_CODES = {name.lower(): code for code, name in NAMES.items()}  # Whisper's API gives the name
_RAW_TYPES = ("audio/pcm", "audio/l16", "audio/raw", "application/octet-stream")


async def find_model(server: RemoteConnection, named: str | None, job: RemoteJob) -> str:
    """Return the model that was named, or else the likeliest that the server lists for a job."""
    if named:
        return named
    try:
        cards = await server.list_models()
    except RemoteFailure as failure:
        if not failure.status:
            raise
        cards = []
    if job == "speech" and cards and cards[0].owner == "quickturn":  # it goes by the voice alone
        return ANY_MODEL
    return next(iter(ranked(cards, job)), ANY_MODEL)


class _SpeechServer:
    """What a remote recogniser and a remote voice share."""

    def __init__(
        self, server: RemoteConnection, model: str, extra_body: Mapping[str, Any], patience_s: float
    ) -> None:
        self._server = server
        self._model = model
        self._extra_body = extra_body
        self._patience_s = patience_s

    def _fields(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Return a request's fields, with the model and the settings' own."""
        merged = {"model": self._model, **fields, **self._extra_body}
        return {name: value for name, value in merged.items() if value is not None}


class RemoteRecogniser(_SpeechServer):
    """A `SpeechToText` on `/audio/transcriptions`."""

    _gives_details = True  # the language and the words' times

    async def transcribe(self, samples: Samples, hints: Hints) -> Hypothesis:
        patience_s = self._patience_s if hints.urgent else None
        [heard] = [each async for each in retried(partial(self._ask, samples, hints), patience_s)]
        return heard

    async def _ask(
        self, samples: Samples, hints: Hints, patience_s: float | None
    ) -> AsyncGenerator[Hypothesis]:
        heard = None
        async with self._server.answering_within(patience_s):
            if self._gives_details and (hints.timed or len(hints.languages) != 1):
                try:
                    heard = await self._request(samples, hints, with_details=True)
                except RemoteFailure as failure:
                    if failure.status not in (400, 422):
                        raise
                    heard = await self._request(samples, hints, with_details=False)
                    self._gives_details = False
            heard = heard or await self._request(samples, hints, with_details=False)
        yield heard

    async def _request(self, samples: Samples, hints: Hints, *, with_details: bool) -> Hypothesis:
        fields = language_fields(self._model, hints.languages)
        fields["prompt"] = hints.prompt or None
        fields["response_format"] = "verbose_json" if with_details else "json"
        if with_details and hints.timed:
            fields["timestamp_granularities"] = ["word"]
        upload = Upload(self._fields(fields), "speech.wav", _as_wav(samples))
        path = f"{self._server.openai_path}/audio/transcriptions"
        async with self._server.request("POST", path, upload) as response:
            answer = from_json(await response.aread())
            text = " ".join(answer["text"].split())
            words = _timed_words(text, answer.get("words") or (), len(samples) / LISTENING_RATE)
            return Hypothesis(text, _language_of(answer), words=words if hints.timed else ())


def _as_wav(samples: Samples) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, LISTENING_RATE, len(samples), "NONE", ""))
        writer.writeframes(wire.encode(samples, "pcm16"))
    return file.getvalue()


def _language_of(answer: dict[str, Any]) -> str:
    listed = [each["code"] for each in answer.get("languages") or ()]
    name = str(answer.get("language") or next(iter(listed), "")).lower()
    return _CODES.get(name, name)


def _timed_words(
    text: str, timed: Sequence[dict[str, Any]], duration_s: float
) -> tuple[TimedWord, ...]:
    """Give a text's words the times of a server's, which come without their punctuation."""
    theirs: list[TimedWord] = []
    for word in timed:
        start_s, end_s = np.clip([float(word["start"]), float(word["end"])], 0, duration_s).tolist()
        theirs += spread(word["word"].strip(), start_s, max(start_s, end_s))
    words: list[TimedWord] = []
    for old, new in paired(theirs, spread(text, 0, 0)) if theirs else ():
        last_s = words[-1].end_s if words else theirs[0].start_s
        if old and new:
            words += in_time_of(old, new)
        else:
            words += [replace(word, start_s=last_s, end_s=last_s) for word in new]
    return tuple(words)


class RemoteVoice(_SpeechServer):
    """A `TextToSpeech` on `/audio/speech`."""

    sample_rate = SPEECH_RATE
    name: str | None = None  # of the server's voice

    def speaking_as(self, speaker: str) -> Self:
        """Return the voice with one of OpenAI's names, unless the settings have named it."""
        other = copy(self)
        other.name = self.name or speaker
        return other

    async def speak(self, text: str, speed: float) -> AsyncGenerator[Samples]:
        fields = {"input": text, "voice": self.name or USUAL_VOICE, "response_format": "wav"}
        body = self._fields(fields | {"speed": None if speed == 1 else speed})
        patience_s = self._patience_s + len(text) / SLOWEST_CHARACTERS_PER_S
        async with aclosing(retried(partial(self._ask, body), patience_s)) as chunks:
            async for samples in chunks:
                yield samples

    async def _ask(self, body: object, patience_s: float | None) -> AsyncGenerator[Samples]:
        server = self._server
        path = f"{server.openai_path}/audio/speech"
        async with AsyncExitStack() as stack:
            async with server.answering_within(patience_s):
                response = await stack.enter_async_context(server.request("POST", path, body))
            media_type = response.headers.get("content-type", "").partition(";")[0].lower()
            sound = decoded(response.aiter_bytes(), is_raw=media_type in _RAW_TYPES)
            await stack.enter_async_context(aclosing(sound))
            has_sound = False
            while True:
                async with server.answering_within(patience_s):
                    samples = await anext(sound, None)
                if samples is None:
                    break
                if len(samples):
                    has_sound = True
                    yield samples
        if not has_sound:
            raise RemoteFailure(f"{server.name} gave no sound")


async def decoded(chunks: AsyncIterator[bytes], *, is_raw: bool) -> AsyncGenerator[Samples]:
    """Yield audio at `SPEECH_RATE`: 16-bit mono as it comes, and anything else once it is whole.

    `is_raw` says that data without a WAV header is OpenAI's `pcm`. Bad data raises `ValueError`.
    """
    data = b""
    async for chunk in chunks:
        data += chunk
        is_headerless = len(data) >= 4 and not data.startswith(b"RIFF")
        if is_headerless or b"data" in data[:-4] or len(data) > _MAX_HEADER_BYTES:
            break
    is_wav = data.startswith(b"RIFF")
    layout = _wav_layout(data) if is_wav else (0, SPEECH_RATE, None)
    if layout is None or not (is_wav or is_raw):
        yield _decoded_whole(b"".join([data, *[chunk async for chunk in chunks]]))
        return
    start, rate, bytes_left = layout
    resampler = Resampler(rate, SPEECH_RATE)
    data = data[start:]
    while True:
        usable = len(data[:bytes_left]) // 2 * 2
        yield resampler.push(wire.decode(data[:usable], "pcm16"))
        if bytes_left is not None:
            bytes_left -= usable
        following = await anext(chunks, None)
        if following is None:
            break
        data = data[usable:] + following if bytes_left != 0 else b""
    yield resampler.flush()


def _wav_layout(header: bytes) -> tuple[int, int, int | None] | None:
    """Return where 16-bit mono samples start, their rate and their bytes if that is known."""
    file = io.BytesIO(header[:4] + b"\xff\xff\xff\xff" + header[8:])  # a stream's size is unknown
    with suppress(wave.Error, EOFError, RuntimeError), wave.open(file) as reader:
        rate = reader.getframerate()
        if (reader.getnchannels(), reader.getsampwidth()) == (1, 2) and 4000 <= rate <= 192_000:
            return file.tell(), rate, 2 * reader.getnframes() or None
    return None


def _decoded_whole(data: bytes) -> Samples:
    resampler = av.AudioResampler("flt", "mono", SPEECH_RATE)
    try:
        # Without the list, a playlist could make FFmpeg open other files and addresses.
        formats = {"format_whitelist": "wav,mp3,ogg,flac,aac"}
        with av.open(io.BytesIO(data), "r", options=formats) as container:
            frames = [*container.decode(audio=0), None]
        converted = [each for frame in frames for each in resampler.resample(frame)]
    except (av.FFmpegError, OSError, IndexError):
        raise ValueError("it is not audio") from None
    return np.concatenate([silence(0), *(frame.to_ndarray()[0] for frame in converted)])
