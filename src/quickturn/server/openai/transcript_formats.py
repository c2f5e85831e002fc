"""A recording's text in each `response_format` of OpenAI's audio API."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, TypeAlias

from starlette.responses import JSONResponse, PlainTextResponse, Response

from quickturn.interpreting.subtitles import cues, to_srt, to_vtt
from quickturn.stt.transcriber import Transcript, TranscriptSegment
from quickturn.text.languages import is_spaced

if TYPE_CHECKING:
    from quickturn.interpreting.subtitles import Subtitles

Format: TypeAlias = Literal["json", "text", "verbose_json", "srt", "vtt"]

# The SDKs require these in every segment. Decoding is greedy, and only speech is decoded.
_CONSTANT = {"seek": 0, "temperature": 0.0, "no_speech_prob": 0.0}


def of_transcript(transcript: Transcript, format: Format, with_words: bool) -> Response:
    if format in ("srt", "vtt"):
        return _plain((to_srt if format == "srt" else to_vtt)(cues(transcript.segments)), format)
    extra: dict[str, object] = {"usage": {"type": "duration", "seconds": transcript.duration_s}}
    if with_words and format == "verbose_json":
        extra["words"] = [
            {"word": word.text.strip(), "start": word.start_s, "end": word.end_s}
            for segment in transcript.segments
            for word in segment.words
        ]
    return _respond(transcript, "transcribe", format, extra)


def of_translation(subtitles: "Subtitles", language: str, format: Format, both: bool) -> Response:
    if format in ("srt", "vtt"):
        return _plain(subtitles.text(format, both=both), format)
    segments = tuple(
        replace(sentence, text=translation.strip() or sentence.text)
        for sentence, translation in zip(subtitles.sentences, subtitles.translations, strict=True)
    )
    text = (" " if is_spaced(language) else "").join(segment.text for segment in segments)
    translated = Transcript(text, language, subtitles.duration_s, segments)
    return _respond(translated, "translate", format, {})


def _respond(
    transcript: Transcript, task: str, format: Format, extra: dict[str, object]
) -> Response:
    if format == "text":
        return _plain(transcript.text + "\n", format)
    if format == "verbose_json":
        extra = extra | {
            "task": task,
            "language": transcript.language,
            "duration": transcript.duration_s,
            "segments": _segments(transcript.segments),
        }
    return JSONResponse({"text": transcript.text} | extra)


def _segments(segments: Sequence[TranscriptSegment]) -> list[dict[str, object]]:
    return [
        {
            "id": index,
            "start": part.start_s,
            "end": part.end_s,
            "text": part.text,
            "tokens": [token for word in part.words for token in word.tokens],
            "avg_logprob": part.log_probability,
            "compression_ratio": len(data := part.text.encode()) / len(zlib.compress(data)),
            **_CONSTANT,
        }
        for index, part in enumerate(segments)
    ]


def _plain(text: str, format: Format) -> Response:
    return PlainTextResponse(text, media_type="text/vtt" if format == "vtt" else None)
