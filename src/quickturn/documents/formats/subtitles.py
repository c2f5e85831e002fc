"""SRT and WebVTT."""

import html
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

from quickturn.documents.formats.inline import Edge, Inline, Path, Wrapper, common, nested
from quickturn.documents.formats.limits import MAX_NESTING, corrupt, too_deep
from quickturn.documents.formats.segments import InPlaceEditor, OutputOptions
from quickturn.text.lines import (
    has_words,
    is_finished,
    line_joiner,
    split_lines,
    unbreakable_chunks,
)

_PULL_CHARACTERS = 8  # how far a cut moves to fall after punctuation
_PAUSES = tuple(",;:.!?…，、；：。！？")


def distribute(pieces: Sequence[Inline], weights: Sequence[float]) -> list[list[Inline]]:
    """One share for each weight. One that has weight is empty only if the words run out."""
    if len(weights) == 1:
        return [list(pieces)]
    shares: list[list[Inline]] = []
    waiting, position = list(reversed(pieces)), 0
    for cut in _cuts("".join(piece.text for piece in pieces), weights):
        shares.append([])
        while position < cut:
            piece, room = waiting.pop(), cut - position
            if len(piece.text) > room:
                waiting.append(piece._replace(text=piece.text[room:]))
            shares[-1].append(piece._replace(text=piece.text[:room]))
            position += len(shares[-1][-1].text)
    return shares


def _cuts(text: str, weights: Sequence[float]) -> list[int]:
    words = list(unbreakable_chunks(text))
    ends = [0, *accumulate(map(len, words))]
    total, hungry = sum(weights) or 1, sum(weight > 0 for weight in weights)
    cuts, taken = [], 0
    for weight, reached in zip(weights, accumulate(weights), strict=True):
        if weight > 0:
            hungry -= 1
            ideal = len(text) * reached / total
            least = min(taken + 1, len(words))
            most = max(len(words) - hungry, least)
            near = bisect_left(ends, ideal)
            options = {min(max(count, least), most) for count in range(near - 8, near + 8)}
            _, taken = min(
                (abs(ends[count] - ideal) - _pull(words[count - 1] if count else ""), count)
                for count in (options if hungry else {len(words)})
            )
        cuts.append(ends[taken])
    return cuts


def _pull(word: str) -> int:
    return _PULL_CHARACTERS * word.rstrip().endswith(_PAUSES)


# was: SRT and WebVTT. Timings, numbers, settings and notes are copied.
#
# A sentence that runs over lines or cues is translated as one, and dealt out to the same lines.


MAX_PAUSE_S = 2.0  # between the cues of one sentence
MAX_SENTENCE_CHARACTERS = 250  # captions with no punctuation must end somewhere

_TIME = r"(\d{1,4}(?::\d{1,2}){1,2}(?:[.,]\d+)?)"
_TIMING = re.compile(rf"\s{{0,8}}{_TIME}\s*-->\s*{_TIME}")
_TAG = re.compile(
    r"(?P<marker>\{\\[^{}]*\}|<[\d:.]{5,}>)|<(?P<closing>/)?(?P<name>[A-Za-z]+)(?:[\s.][^<>]*)?>"
)
_SPEAKER = re.compile(r"(?:[-–—]|>>|[♪♫]) *")
_BRACKETED = re.compile(r"[(\[][^()\[\]]+[)\]]")
_CLOSED = (")", "]", "）", "】", "♪", "♫")


@dataclass
class _Line:
    pieces: list[Inline]
    lead: Inline | None  # a speaker's dash
    markers: list[tuple[float, str]]  # each after what share of the line
    changed: bool = False

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self.pieces)


@dataclass
class _Cue:
    start_s: float
    end_s: float
    put: Callable[[str], None]
    newline: str
    lines: list[_Line] = field(default_factory=list)
    unclosed: Sequence[Wrapper] = ()


class Subtitles(InPlaceEditor):
    def __init__(self, text: str, suffix: str, *, marked: bool) -> None:
        super().__init__(suffix, marked=marked)
        self._is_vtt = suffix == ".vtt" or text.startswith("WEBVTT")
        self._styles: dict[str, Wrapper] = {}
        self._cues = list(self._read(split_lines(text)))
        if text.strip() and not (_TIMING.search(text[:100_000]) or text.startswith("WEBVTT")):
            raise corrupt("it has no timings such as 00:00:01,000 --> 00:00:03,000")
        for lines in _sentences(self._cues):
            pieces = list(lines[0].pieces)
            for line in lines[1:]:
                last, first = pieces[-1], line.pieces[0]
                space = Inline(
                    "text", line_joiner(last.text, first.text), common(last.path, first.path)
                )
                pieces += space, *line.pieces
            self._sentence(lines, pieces)

    def _sentence(self, lines: Sequence[_Line], pieces: list[Inline]) -> None:
        """Models copy a whole sentence in brackets, such as a sound, so they get it without."""
        opening = closing = ""
        if _BRACKETED.fullmatch("".join(piece.text for piece in pieces)):
            opening, pieces[0] = pieces[0].text[0], pieces[0]._replace(text=pieces[0].text[1:])
            closing, pieces[-1] = (
                pieces[-1].text[-1],
                pieces[-1]._replace(text=pieces[-1].text[:-1]),
            )
        ends = pieces[0]._replace(text=opening), pieces[-1]._replace(text=closing)
        self.add_pieces(pieces, lambda translated: _deal(lines, [ends[0], *translated, ends[1]]))

    def _read(self, lines: Sequence[tuple[str, str]]) -> Iterator[_Cue]:
        def starts_cue(at: int) -> bool:
            numbered = lines[at][0].strip().isdigit() and at + 1 < len(lines)
            return bool(_TIMING.match(lines[at + numbered][0]))

        index = 0
        while index < len(lines):
            line, newline = lines[index]
            self.parts.append(line + newline)
            first = index = index + 1
            if not (timing := _TIMING.match(line)):
                continue
            # An SRT cue may hold blank lines, but in WebVTT they end it, and a note may follow.
            last = first
            while index < len(lines) and not starts_cue(index):
                if self._is_vtt and not lines[index][0]:
                    break
                index += 1
                last = index if lines[index - 1][0].strip() else last
            if payload := lines[first : (index := last)]:
                put = self.hold("".join(map("".join, payload)).removesuffix(payload[-1][1]))
                self.parts.append(payload[-1][1])
                cue = _Cue(_seconds(timing[1]), _seconds(timing[2]), put, newline)
                opened: list[Wrapper] = []
                cue.lines, cue.unclosed = [self._line(text, opened) for text, _ in payload], opened
                yield cue

    def _line(self, raw: str, opened: list[Wrapper]) -> _Line:
        pieces, markers, position, length = list[Inline](), list[tuple[int, str]](), 0, 0
        for tag in (*_TAG.finditer(raw), None):
            text = raw[position : tag.start() if tag else None]
            pieces.append(Inline("text", html.unescape(text) if self._is_vtt else text, (*opened,)))
            if tag is None:
                break
            position, length = tag.end(), length + len(pieces[-1].text)
            if tag["name"] and not tag["closing"]:
                style = Wrapper((tag[0], f"</{tag['name']}>"))
                opened.append(self._styles.setdefault(tag[0], style))
                if len(opened) > MAX_NESTING:
                    raise too_deep()
            elif opened and opened[-1].value[1].lower() == tag[0].lower():
                opened.pop()
            else:
                markers.append((length, tag[0]))
        whole = "".join(piece.text for piece in pieces).rstrip()
        pieces = _trimmed(pieces)
        lead = None
        if pieces and (dash := _SPEAKER.match(pieces[0].text)):
            lead = pieces[0]._replace(text=dash[0])
            pieces = _trimmed([pieces[0]._replace(text=pieces[0].text[dash.end() :]), *pieces[1:]])
        length = sum(len(piece.text) for piece in pieces)
        skipped = len(whole) - length
        shares = [(min(max(at - skipped, 0) / (length or 1), 1), marker) for at, marker in markers]
        return _Line(pieces, lead, shares)

    def save(self, target: OutputOptions) -> bytes:
        shown: list[_Line] = []
        for cue in self._cues:
            if any(line.changed for line in cue.lines):
                if not any(line.pieces for line in cue.lines) and shown:
                    cue.lines[0].pieces = shown[-1].pieces  # its words stay up for longer
                cue.put("".join(self._written(cue)))
            shown = [line for line in cue.lines if line.pieces] or shown
        return super().save(target)

    def _written(self, cue: _Cue) -> Iterator[str]:
        pieces: list[Inline] = []
        for line in cue.lines:
            own = list(_with_markers(line))
            if line.lead:
                own.insert(bool(line.markers) and line.markers[0][0] == 0, line.lead)
            if pieces and (line.pieces or line.lead):
                pieces.append(Inline("break", cue.newline, common(pieces[-1].path, own[0].path)))
            pieces += own
        items = list(nested(pieces))
        while items and isinstance(items[-1], Edge) and items[-1].wrapper in cue.unclosed:
            items.pop()
        for item in items:
            if isinstance(item, Edge):
                yield item.wrapper.value[not item.opens]
            elif item.kind != "text":
                yield item.text
            else:
                yield self._escaped(re.sub("[\r\n]+", " ", item.text))

    def _escaped(self, text: str) -> str:
        if self._is_vtt:
            return html.escape(text, quote=False).replace("\xa0", "&nbsp;")
        # SRT has no escapes, so what a player would obey is spelled with look-alikes.
        return re.sub(r"<(?=[/A-Za-z])", "‹", text).replace("-->", "→").replace("{\\", "{＼")


def _seconds(time: str) -> float:
    return sum(float(n) * 60**i for i, n in enumerate(time.replace(",", ".").split(":")[::-1]))


def _trimmed(pieces: Sequence[Inline]) -> list[Inline]:
    worded = [index for index, piece in enumerate(pieces) if piece.text.strip()]
    if not worded:
        return []
    kept = [piece for piece in pieces[worded[0] : worded[-1] + 1] if piece.text]
    kept[0] = kept[0]._replace(text=kept[0].text.lstrip())
    kept[-1] = kept[-1]._replace(text=kept[-1].text.rstrip())
    return kept


def _sentences(cues: Sequence[_Cue]) -> Iterator[list[_Line]]:
    endings = [is_finished(cue.lines[-1].text) for cue in cues]
    punctuated = sum(endings) > len(endings) / 3
    lines, length, until_s = list[_Line](), 0, 0.0
    for cue in cues:
        for index, line in enumerate(cue.lines):
            if lines:
                goes_on = _goes_on(lines[-1], line, punctuated or index > 0)
                near = abs(cue.start_s - until_s) <= MAX_PAUSE_S
                if not (goes_on and (index or (near and length < MAX_SENTENCE_CHARACTERS))):
                    yield lines
                    lines, length = [], 0
            if has_words(line.text):
                lines.append(line)
                length += len(line.text)
        until_s = cue.end_s
    if lines:
        yield lines


def _goes_on(line: _Line, following: _Line, punctuated: bool) -> bool:
    text, more = line.text, following.text
    if following.lead or not has_words(more) or text.endswith(_CLOSED) or more[0] in "([（【":
        return False
    left, right = line.pieces[-1].path, following.pieces[0].path
    if any(wrapper.value[1] == "</v>" and wrapper not in left for wrapper in right):
        return False
    if more[0].islower():
        return not is_finished(text) or text.endswith(("...", "…"))
    return not is_finished(text) and (text[-1] in ",，" or (punctuated and left == right))


def _deal(lines: Sequence[_Line], pieces: Sequence[Inline]) -> None:
    for line, share in zip(
        lines, distribute(pieces, [len(line.text) for line in lines]), strict=True
    ):
        line.pieces, line.changed = _trimmed(share), True


def _with_markers(line: _Line) -> Iterator[Inline]:
    shares = [0, *(share for share, _ in line.markers), 1]
    stretches = distribute(line.pieces, [b - a for a, b in pairwise(shares)])
    path: Path = ()
    for stretch, marker in zip(stretches, (*(m for _, m in line.markers), ""), strict=True):
        yield from stretch
        path = stretch[-1].path if stretch else path
        if marker:
            yield Inline("marker", marker, path)
