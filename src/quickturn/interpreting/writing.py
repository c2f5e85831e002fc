"""Recognised Chinese as a reader expects it: in one script, with its own punctuation."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

from quickturn.models.recognition.words import Word, text_of
from quickturn.text import scripts
from quickturn.text.languages import HAN_RANGE, SIMPLIFIED, TRADITIONAL, base_code, canonical

_HAN = re.compile(f"[{HAN_RANGE}]")
_WIDE_MARKS = "，。？！：；、"
_WIDEN = str.maketrans(",.?!:;﹐﹑﹔﹖﹗", "，。？！：；，、；？！")
_ELLIPSIS = re.compile(r"\.{2,}")
_CLAUSE_PAUSE_S = 0.25
_ASKING = ("吗", "嗎")
_CONTEXT_CHARACTERS = 8  # 发 is 髮 after 头, and 發 after 出
NOTHING = Word("", 0, 0)


def script_among(tags: Iterable[str]) -> str:
    return next((canonical(tag) for tag in tags if base_code(tag) in ("zh", "zt")), SIMPLIFIED)


async def prepare(language: str) -> None:
    """Call it before `written`, whose first use would otherwise hold up the event loop."""
    if language == "zh":
        for script in (SIMPLIFIED, TRADITIONAL):
            await asyncio.to_thread(scripts.load_chinese_converter, script)


def written(words: Sequence[Word], language: str, script: str, after: Word = NOTHING) -> list[Word]:
    """`after` is the end of the text that they follow. Other languages are left as they are."""
    if language != "zh":
        return list(words)
    punctuated, before = _punctuated(words, after), after.text[-_CONTEXT_CHARACTERS:]
    # Whisper mixes the scripts, and converting straight to Simplified spoils words such as 显著.
    text = scripts.to_chinese_script(before + text_of(punctuated), TRADITIONAL)
    text = text if script == TRADITIONAL else scripts.to_chinese_script(text, SIMPLIFIED)
    ends = list(accumulate((len(word.text) for word in punctuated), initial=len(before)))
    if len(text) != ends[-1]:
        return [
            replace(word, text=scripts.to_chinese_script(word.text, script)) for word in punctuated
        ]
    return [replace(word, text=text[ends[n] : ends[n + 1]]) for n, word in enumerate(punctuated)]


def closing_mark(text: str, language: str) -> str:
    """What a finished sentence still lacks. Whisper leaves it out only in Chinese."""
    if language != "zh" or not text[-1:].isalnum():
        return ""
    return "？" if text.endswith(_ASKING) else "。"


def _punctuated(words: Sequence[Word], last: Word) -> list[Word]:
    """Whisper learnt Chinese from subtitles, which part their clauses with a space or nothing.

    A punctuated prompt does make it write commas, but cost 0.8 points of character errors.
    """
    punctuated = []
    for word in words:
        text, edge = word.text, last.text[-1:]
        between_han = _HAN.match(edge) and _HAN.match(text.lstrip())
        if word.is_punctuation:
            text = _ELLIPSIS.sub("……", text.strip()).translate(_WIDEN)
            text = "" if edge in _WIDE_MARKS and text in _WIDE_MARKS else text
        elif between_han and (text[0] == " " or word.start_s - last.end_s >= _CLAUSE_PAUSE_S):
            punctuated.append(Word("，", last.end_s, last.end_s))
            text = text.lstrip()
        elif edge in _WIDE_MARKS:
            text = text.lstrip()
        if text:
            punctuated.append(last := replace(word, text=text))
    return punctuated
