"""The sentences that a client kept from its live sessions, as a subtitle file."""

from typing import Annotated, Literal

from pydantic import Field

from quickturn.server.requests import Schema, parsing
from quickturn.stt.transcriber import TranscriptSegment

MAX_SENTENCES, MAX_CHARACTERS = 20_000, 2000
_Text = Annotated[str, Field(max_length=MAX_CHARACTERS)]
_Time = Annotated[float, Field(ge=0, lt=100 * 3_600_000)]  # a cue's hours have two digits


class _Sentence(Schema):
    start_ms: _Time
    end_ms: _Time
    text: _Text
    translation: _Text = ""

    def segment(self) -> TranscriptSegment:
        end_ms, one_line = max(self.end_ms, self.start_ms), " ".join(self.text.split())
        return TranscriptSegment(self.start_ms / 1000, end_ms / 1000, one_line, "", ())


class SubtitleOrder(Schema):
    sentences: list[_Sentence] = Field(max_length=MAX_SENTENCES, fail_fast=True)
    format: Literal["srt", "vtt"] = "srt"
    bilingual: bool = False


def subtitle_text(body: bytes) -> str:
    from quickturn.interpreting.subtitles import Subtitles  # the text libraries are slow to load

    with parsing():
        order = SubtitleOrder.model_validate_json(body)
    sentences = sorted(order.sentences, key=lambda sentence: sentence.start_ms)
    subtitles = Subtitles([s.segment() for s in sentences], [s.translation for s in sentences])
    return subtitles.text(order.format, both=order.bilingual)
