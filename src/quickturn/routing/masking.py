"""Masking: e-mail addresses, cards and phone numbers become placeholders, and are put back."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from quickturn.models.chat import Message, ToolCall

_LETTER = r"0-9A-Za-z\u00c0-\u024f\u0370-\u04ff"  # not \w: Chinese touches these with no space
_GAP = r"[ .\t\u2007\u2009\u200a\u00a0\u202f\u3000()（）\u2010-\u2013－-]"
_PERSONAL = re.compile(
    rf"""
    (?P<EMAIL> (?<![{_LETTER}_]) [{_LETTER}_] [{_LETTER}_.%+'-]{{0,63}}+ [@＠]
               [{_LETTER}-]{{1,63}}+ (?:\.[{_LETTER}-]{{1,63}}+){{1,8}} )
    # Dates, spans of years and amounts have as many digits as a phone number.
    | (?<!\d) (?: (?:19|20)\d\d [-./] [01]?\d [-./] [0-3]?\d
                | [0-3]?\d [-./] [0-3]?\d [-./] (?:19|20)\d\d
                | (?:19|20)\d\d [-\u2013] (?:19|20)\d\d
                | (?<=[$€£¥￥]) [\d.,]{{1,12}}+ | [1-9]\d{{0,5}}+ \. \d{{1,2}}+ )
      (?![-.]?\d)
    | (?P<DIGITS> (?:\(?[+＋]|[(（](?=\d{{1,5}}[)）]))?
                  \d (?:(?:{_GAP}{{1,3}}|/(?=\d{{3}}))?\d){{6,}} )
    """,
    re.VERBOSE,
)
_PLACEHOLDER = re.compile(r"\[?\b(EMAIL|CARD|PHONE)\\?_(\d{1,6})\b\]?", re.ASCII)
_PLACEHOLDER_START = re.compile(r"(?:\[|\[?(?<![A-Za-z])[ECP][A-Z]{0,4}\\?_?\d{0,6})\Z")
_CARD_DIGITS = 13


class PersonalData(NamedTuple):
    """The place and the kind of one piece of personal data in a text."""

    start: int
    end: int
    kind: Literal["EMAIL", "CARD", "PHONE"]


def find_personal(text: str) -> Iterator[PersonalData]:
    """Find e-mail addresses, card numbers and phone numbers.

    Any other run of seven digits or more counts too, because hiding too much costs little.
    """
    for found in _PERSONAL.finditer(text):
        if found["EMAIL"]:
            yield PersonalData(*found.span(), "EMAIL")
        elif digits := found["DIGITS"]:
            is_card = sum(map(str.isdigit, digits)) >= _CARD_DIGITS and digits[0] not in "+＋(（0"
            yield PersonalData(*found.span(), "CARD" if is_card else "PHONE")


class Mask:
    """The placeholders of one request, such as [EMAIL_1]. Equal values get the same one."""

    def __init__(self, texts: Iterable[str]) -> None:
        """`texts` may already hold placeholders, whose numbers are then not used."""
        self._taken = {found.groups() for text in texts for found in _PLACEHOLDER.finditer(text)}
        self._counts = Counter[str]()
        self._placeholders: dict[str, str] = {}
        self._values: dict[tuple[str, ...], str] = {}
        self._held = ""

    def hide(self, text: str) -> str:
        """Replace a text's personal data with placeholders."""
        parts = []
        position = 0
        for start, end, kind in find_personal(text):
            parts.append(text[position:start])
            parts.append(self._placeholder(kind, text[start:end]))
            position = end
        return "".join(parts) + text[position:]

    def restore(self, text: str) -> str:
        """Put the data back, even where a model has dropped the brackets or escaped the `_`."""
        return _PLACEHOLDER.sub(lambda found: self._values.get(found.groups(), found[0]), text)

    def restore_piece(self, piece: str) -> str:
        """Restore a piece of a stream. What may start a placeholder waits for the next piece."""
        if not self._values:
            return piece
        text = self._held + piece
        started = _PLACEHOLDER_START.search(text)
        cut = started.start() if started else len(text)
        self._held = text[cut:]
        return self.restore(text[:cut])

    def rest(self) -> str:
        """Restore what `restore_piece` still holds, at the end of the stream."""
        held = self._held
        self._held = ""
        return self.restore(held)

    def restore_call(self, call: ToolCall) -> ToolCall:
        """Restore a tool call's arguments."""
        return replace(call, arguments=self.restore(call.arguments))

    def _placeholder(self, kind: str, value: str) -> str:
        while value not in self._placeholders:
            self._counts[kind] += 1
            number = str(self._counts[kind])
            if (kind, number) not in self._taken:
                self._placeholders[value] = f"[{kind}_{number}]"
                self._values[kind, number] = value
        return self._placeholders[value]


def redact(texts: Sequence[str]) -> list[str]:
    """Hide the personal data in texts that will never be restored."""
    mask = Mask(texts)
    return [mask.hide(text) for text in texts]


def mask_messages(messages: Sequence[Message]) -> tuple[list[Message], Mask]:
    """Return a chat with its personal data hidden, and the mask that restores the reply."""
    mask = Mask(texts_of(messages))
    hidden = []
    for message in messages:
        calls = tuple(
            replace(call, arguments=_hide_in_json(call.arguments, mask.hide))
            for call in message.calls
        )
        if message.role == "tool":
            content = _hide_in_json(message.content, mask.hide)
        else:
            content = mask.hide(message.content)
        hidden.append(replace(message, content=content, calls=calls))
    return hidden, mask


def texts_of(messages: Sequence[Message]) -> list[str]:
    """Return every text of a chat: its contents, and its tool calls' arguments."""
    texts = []
    for message in messages:
        texts.append(message.content)
        texts.extend(call.arguments for call in message.calls)
    return texts


def _hide_in_json(text: str, hide: Callable[[str], str]) -> str:
    """Hide value by value, so that a hidden number becomes a string and the JSON stays valid."""

    def walk(value: object) -> object:
        if isinstance(value, dict):
            return {hide(key): walk(item) for key, item in value.items()}
        if isinstance(value, list):
            return [walk(item) for item in value]
        if isinstance(value, str | int):
            hidden = hide(str(value))
            return value if hidden == str(value) else hidden
        return value

    try:
        parsed = json.loads(text)
        changed = walk(parsed)
    except (ValueError, RecursionError):
        return hide(text)
    return text if changed == parsed else json.dumps(changed, ensure_ascii=False)
