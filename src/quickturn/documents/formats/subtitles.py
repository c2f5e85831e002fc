"""Subtitles in general, and SRT and WebVTT. Timings, numbers, settings and notes are copied.

A sentence that runs over several lines or cues is translated as one, and then distributed over the
same lines. A wrapper's value here is its opening and its closing tag.
"""

import html
import re
from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import regex

from quickturn.documents.formats import limits
from quickturn.documents.formats.inline import (
    Inline,
    Wrapper,
    WrapperEdge,
    Wrappers,
    shared_wrappers,
    text_of,
    with_edges,
)
from quickturn.documents.formats.segments import InPlaceEditor, InputFile, OutputOptions, Replace
from quickturn.text.lines import (
    TextLine,
    is_finished,
    line_joiner,
    split_lines,
    unbreakable_chunks,
)
from quickturn.text.sentences import CLAUSE_MARKS, has_letters

MAX_PAUSE_S = 2.0  # between the cues of one sentence
MAX_SENTENCE_CHARACTERS = 250  # captions with no punctuation must end somewhere
PUNCTUATION_PULL = 8  # how many characters a line break moves to fall after punctuation

TIME = r"(\d{1,4}(?::\d{1,2}){1,2}(?:[.,]\d+)?)"
_TIMING = re.compile(rf"\s{{0,8}}{TIME}\s*-->\s*{TIME}")
_TAG = re.compile(
    r"(?P<marker>\{\\[^{}]*\}|<[\d:.]{5,}>)|<(?P<closing>/)?(?P<name>[A-Za-z]+)(?:[\s.][^<>]*)?>"
)
_SPEAKER_DASH = re.compile(r"(?:[-–—]|>>|[♪♫]) *")
_SPEAKER_NAME = regex.compile(
    r"(?P<name>\p{Lu}[\p{Lu}\d .'’#&-]{1,30}(?:\([^()]{1,20}\))?):(?: +|\Z)"
)
# The same as it may be written in any script, and also what is no name: `Note:`
_ANY_LABEL = regex.compile(r"(?:\p{Lu}[\w.'’-]{0,20} ?){1,3}:(?: |\Z)|\p{Lo}{1,8}[:：]")
_BRACKETED = re.compile(r"[(\[][^()\[\]]+[)\]]")
_CLOSING_SIGNS = (")", "]", "）", "】", "♪", "♫")
_PAUSES = tuple(CLAUSE_MARKS)


def open_document(file: InputFile) -> "SubtitleDocument":
    """Open an .srt or .vtt file."""
    return SubtitleDocument(file)


@dataclass
class _CueLine:
    """One line of a cue's text."""

    inlines: list[Inline]
    dash: Inline | None  # which marks a new speaker
    # Position overrides, karaoke times and stray tags, each after a share of the line from 0 to 1
    markers: list[tuple[float, str]]
    is_translated: bool = False

    @property
    def text(self) -> str:
        return text_of(self.inlines)


@dataclass
class TimedCue:
    """The lines that are shown together, and how to replace them in the file."""

    start_s: float
    end_s: float
    replace: Replace
    newline: str
    lines: list[_CueLine]
    unclosed: Sequence[Wrapper]  # the tags that the original leaves open
    place: str
    voice: object = None  # no sentence runs on into a cue that has another


class CueDocument(InPlaceEditor):
    """A subtitle file with a segment for each sentence. A subclass knows the file's syntax."""

    format = "html"
    tags: re.Pattern[str]  # within a cue's text

    def __init__(self, file: InputFile) -> None:
        text = file.decode()
        limits.check_lines(text)
        limits.check_marks(text)
        super().__init__(file.suffix, with_bom=file.needs_bom(text))
        self.check_kind(text)
        self._styles: dict[tuple[str, str], Wrapper] = {}  # by their two tags
        self._cues = list(self.read_cues(split_lines(text)))
        self._set_speakers_apart()
        for cue, lines in _sentences(self._cues):
            self.place = cue.place
            self._add_sentence(lines)

    @abstractmethod
    def check_kind(self, text: str) -> None:
        """Refuse a text that is not in the format. It is called before the cues are read."""

    @abstractmethod
    def read_cues(self, lines: Sequence[TextLine]) -> Iterator[TimedCue]:
        """Copy the file into `parts`, and yield each cue that has text."""

    @abstractmethod
    def closing_tag(self, tag: re.Match[str]) -> str | None:
        """Return the tag that ends a style, or None if this tag starts none."""

    @abstractmethod
    def unescape(self, raw: str) -> str:
        """Return the text that a stretch between tags shows."""

    @abstractmethod
    def escape(self, text: str) -> str:
        """Return a text of one line as a cue must spell it."""

    def _set_speakers_apart(self) -> None:
        """Keep each name such as `JOHN:` out of its sentence. A lone one may be `WARNING:`."""
        labelled = []
        for cue in self._cues:
            for line in cue.lines:
                if label := _SPEAKER_NAME.match(line.text):
                    labelled.append((cue, line, label))
        if len(labelled) < 2:
            return
        places: dict[str, str] = {}  # where each name first stands
        for cue, line, label in labelled:
            dash = line.dash or line.inlines[0].with_text("")
            line.dash = dash.with_text(dash.text + label[0])
            line.inlines = _without_start(line.inlines, label.end())
            places.setdefault(label["name"], cue.place)
        for name, place in places.items():
            self.report("untranslated", "It names a speaker.", name, place=place)

    def parse_line(self, raw: str, opened: list[Wrapper]) -> _CueLine:
        """Parse a line of a cue. `opened` carries the open tags from one line to the next."""
        inlines: list[Inline] = []
        markers: list[tuple[int, str]] = []  # each after so many characters
        position = 0
        offset = 0
        for tag in self.tags.finditer(raw):
            inlines.append(self._text_inline(raw[position : tag.start()], opened))
            position = tag.end()
            offset += len(inlines[-1].text)
            if closing := self.closing_tag(tag):
                pair = (tag[0], closing)
                opened.append(self._styles.setdefault(pair, Wrapper(pair)))
                if len(opened) > limits.MAX_NESTING:
                    raise limits.too_deep()
            elif opened and opened[-1].value[1].lower() == tag[0].lower():
                opened.pop()
            else:
                markers.append((offset, tag[0]))
        inlines.append(self._text_inline(raw[position:], opened))

        whole_length = len(text_of(inlines).rstrip())
        dash, inlines = _split_dash(_strip(inlines))
        length = len(text_of(inlines))
        skipped = whole_length - length
        shares = [(min(max(at - skipped, 0) / (length or 1), 1), marker) for at, marker in markers]
        return _CueLine(inlines, dash, shares)

    def _text_inline(self, raw: str, opened: Sequence[Wrapper]) -> Inline:
        return Inline("text", self.unescape(raw), tuple(opened))

    def _add_sentence(self, lines: Sequence[_CueLine]) -> None:
        inlines = list(lines[0].inlines)
        for line in lines[1:]:
            last = inlines[-1]
            first = line.inlines[0]
            wrappers = shared_wrappers(last.wrappers, first.wrappers)
            inlines.append(Inline("text", line_joiner(last.text, first.text), wrappers))
            inlines += line.inlines
        # Models copy a whole sentence in brackets, such as a sound, so they get it without them.
        opening = inlines[0].with_text("")
        closing = inlines[-1].with_text("")
        if _BRACKETED.fullmatch(text_of(inlines)):
            opening = inlines[0].with_text(inlines[0].text[0])
            inlines[0] = inlines[0].with_text(inlines[0].text[1:])
            closing = inlines[-1].with_text(inlines[-1].text[-1])
            inlines[-1] = inlines[-1].with_text(inlines[-1].text[:-1])
        self.add_inlines(inlines, lambda new: _replace_lines(lines, [opening, *new, closing]))

    def serialise(self, output: OutputOptions) -> bytes:
        on_screen: list[_CueLine] = []
        for cue in self._cues:
            if any(line.is_translated for line in cue.lines):
                # A short translation can leave a cue empty. The last words then stay up for longer.
                if on_screen and not any(line.inlines for line in cue.lines):
                    cue.lines[0].inlines = on_screen[-1].inlines
                cue.replace("".join(self._cue_markup(cue)))
            on_screen = [line for line in cue.lines if line.inlines] or on_screen
        return super().serialise(output)

    def _cue_markup(self, cue: TimedCue) -> Iterator[str]:
        items = list(with_edges(_cue_inlines(cue)))
        while items and isinstance(items[-1], WrapperEdge) and items[-1].wrapper in cue.unclosed:
            items.pop()
        for item in items:
            if isinstance(item, WrapperEdge):
                opening, closing = item.wrapper.value
                yield opening if item.opens else closing
            elif item.kind == "text":
                yield self.escape(re.sub("[\r\n]+", " ", item.text))
            else:
                yield item.text


class SubtitleDocument(CueDocument):
    """An SRT or WebVTT file."""

    tags = _TAG

    def check_kind(self, text: str) -> None:
        self._is_vtt = self.suffixes[0] == ".vtt" or text.startswith("WEBVTT")
        if text.strip() and not (_TIMING.search(text[:100_000]) or text.startswith("WEBVTT")):
            raise limits.corrupt("it has no timings such as 00:00:01,000 --> 00:00:03,000")

    def read_cues(self, lines: Sequence[TextLine]) -> Iterator[TimedCue]:
        index = 0
        while index < len(lines):
            line = lines[index]
            self.parts.append(line.text + line.ending)
            index += 1
            timing = _TIMING.match(line.text)
            if not timing:
                continue
            payload = lines[index : self._end_of_cue(lines, index)]
            index += len(payload)
            if payload:
                original = "".join(row.text + row.ending for row in payload)
                replace = self.append_replaceable(original.removesuffix(payload[-1].ending))
                self.parts.append(payload[-1].ending)
                opened: list[Wrapper] = []
                parsed = [self.parse_line(row.text, opened) for row in payload]
                start_s, end_s = map(seconds_of, timing.groups())
                yield TimedCue(start_s, end_s, replace, line.ending, parsed, opened, timing[1])

    def _end_of_cue(self, lines: Sequence[TextLine], start: int) -> int:
        """Return the index after the last line of the text that begins at `start`."""
        end = start
        for index in range(start, len(lines)):
            # An SRT cue may hold blank lines, but in WebVTT they end it, and a note may follow.
            if _starts_cue(lines, index) or (self._is_vtt and not lines[index].text):
                break
            if lines[index].text.strip():
                end = index + 1
        return end

    def closing_tag(self, tag: re.Match[str]) -> str | None:
        return f"</{tag['name']}>" if tag["name"] and not tag["closing"] else None

    def unescape(self, raw: str) -> str:
        return html.unescape(raw) if self._is_vtt else raw

    def escape(self, text: str) -> str:
        if self._is_vtt:
            return html.escape(text, quote=False).replace("\xa0", "&nbsp;")
        # SRT has no escapes, so what a player would obey is spelled with look-alikes.
        return re.sub(r"<(?=[/A-Za-z])", "‹", text).replace("-->", "→").replace("{\\", "{＼")


def _starts_cue(lines: Sequence[TextLine], index: int) -> bool:
    """Whether the line is a timing, or the number before one."""
    if lines[index].text.strip().isdigit() and index + 1 < len(lines):
        index += 1
    return bool(_TIMING.match(lines[index].text))


def seconds_of(time: str) -> float:
    """Return the seconds of a time that matches `TIME`."""
    fields = reversed(time.replace(",", ".").split(":"))
    return sum(float(field) * 60**power for power, field in enumerate(fields))


def _strip(inlines: Sequence[Inline]) -> list[Inline]:
    """Remove the white space at both ends, and any inline that is empty."""
    filled = [index for index, inline in enumerate(inlines) if inline.text.strip()]
    if not filled:
        return []
    kept = [inline for inline in inlines[filled[0] : filled[-1] + 1] if inline.text]
    kept[0] = kept[0].with_text(kept[0].text.lstrip())
    kept[-1] = kept[-1].with_text(kept[-1].text.rstrip())
    return kept


def _split_dash(inlines: list[Inline]) -> tuple[Inline | None, list[Inline]]:
    """Split a line into its speaker's dash, if it has one, and the rest."""
    dash = _SPEAKER_DASH.match(inlines[0].text) if inlines else None
    if not dash:
        return None, inlines
    return inlines[0].with_text(dash[0]), _without_start(inlines, dash.end())


def _without_start(inlines: Sequence[Inline], characters: int) -> list[Inline]:
    """Remove a line's first characters, and the white space after them."""
    rest = []
    for inline in inlines:
        rest.append(inline.with_text(inline.text[characters:]))
        characters = max(characters - len(inline.text), 0)
    return _strip(rest)


def _sentences(cues: Sequence[TimedCue]) -> Iterator[tuple[TimedCue, list[_CueLine]]]:
    """Group the lines that have words into sentences, each after the cue in which it starts."""
    if not cues:
        return
    is_punctuated = sum(is_finished(cue.lines[-1].text) for cue in cues) > len(cues) / 3
    sentence: list[_CueLine] = []
    length = 0
    first = cues[0]
    last = cues[0]
    for cue in cues:
        is_near = abs(cue.start_s - last.end_s) <= MAX_PAUSE_S and cue.voice == last.voice
        for index, line in enumerate(cue.lines):
            in_same_cue = index > 0
            may_join = in_same_cue or (is_near and length < MAX_SENTENCE_CHARACTERS)
            trust_punctuation = is_punctuated or in_same_cue
            if sentence and not (may_join and _continues(sentence[-1], line, trust_punctuation)):
                yield first, sentence
                sentence = []
                length = 0
            if has_letters(line.text):
                first = first if sentence else cue
                sentence.append(line)
                length += len(line.text)
        last = cue
    if sentence:
        yield first, sentence


def _continues(line: _CueLine, following: _CueLine, trust_punctuation: bool) -> bool:
    """Whether `following` continues the sentence of `line`.

    With `trust_punctuation`, a line without a full stop is taken to be unfinished.
    """
    text = line.text
    next_text = following.text
    if following.dash or _ANY_LABEL.match(next_text) or not has_letters(next_text):
        return False
    if text.endswith(_CLOSING_SIGNS) or next_text[0] in "([（【":
        return False
    styles = line.inlines[-1].wrappers
    next_styles = following.inlines[0].wrappers
    if any(style.value[1] == "</v>" and style not in styles for style in next_styles):
        return False  # another voice
    if next_text[0].islower():
        return not is_finished(text) or text.endswith(("...", "…"))
    is_restyled = following.markers and following.markers[0][0] == 0 and next_text[0].isupper()
    if is_finished(text) or is_restyled:
        return False
    return text[-1] in ",，" or (trust_punctuation and styles == next_styles)


def _replace_lines(lines: Sequence[_CueLine], translation: Sequence[Inline]) -> None:
    shares = distribute(translation, [len(line.text) for line in lines])
    for line, share in zip(lines, shares, strict=True):
        line.inlines = _strip(share)
        line.is_translated = True


def _cue_inlines(cue: TimedCue) -> list[Inline]:
    """Return all that a cue holds: its text, markers, dashes and line breaks."""
    inlines: list[Inline] = []
    for line in cue.lines:
        own = list(_with_markers(line))
        if line.dash:
            starts_with_marker = line.markers and line.markers[0][0] == 0
            own.insert(1 if starts_with_marker else 0, line.dash)
        if inlines and (line.inlines or line.dash):
            wrappers = shared_wrappers(inlines[-1].wrappers, own[0].wrappers)
            inlines.append(Inline("break", cue.newline, wrappers))
        inlines += own
    return inlines


def _with_markers(line: _CueLine) -> Iterator[Inline]:
    """Yield a line's text with each marker as far along as it was in the original."""
    places = [0, *(share for share, _ in line.markers), 1]
    *stretches, last = distribute(line.inlines, [end - start for start, end in pairwise(places)])
    wrappers: Wrappers = ()
    for stretch, (_, marker) in zip(stretches, line.markers, strict=True):
        yield from stretch
        if stretch:
            wrappers = stretch[-1].wrappers
        yield Inline("marker", marker, wrappers)
    yield from last


def distribute(inlines: Sequence[Inline], weights: Sequence[float]) -> list[list[Inline]]:
    """Split a sentence between words into one share for each weight, in their proportions.

    A share whose weight is above zero is empty only if the words run out.
    """
    if len(weights) == 1:
        return [list(inlines)]
    shares: list[list[Inline]] = []
    remaining = list(reversed(inlines))
    position = 0
    for end in _share_ends(text_of(inlines), weights):
        share: list[Inline] = []
        while position < end:
            inline = remaining.pop()
            wanted = end - position
            if len(inline.text) > wanted:
                remaining.append(inline.with_text(inline.text[wanted:]))
            share.append(inline.with_text(inline.text[:wanted]))
            position += len(share[-1].text)
        shares.append(share)
    return shares


def _share_ends(text: str, weights: Sequence[float]) -> list[int]:
    """Return the offset at which each share ends: after a word, and after punctuation if near."""
    words = list(unbreakable_chunks(text))
    offsets = [0, *accumulate(len(word) for word in words)]  # after so many words
    total = sum(weights) or 1
    shares_left = sum(weight > 0 for weight in weights)

    def cost(count: int, ideal: float) -> float:
        distance = abs(offsets[count] - ideal)
        follows_pause = count > 0 and words[count - 1].rstrip().endswith(_PAUSES)
        return distance - PUNCTUATION_PULL if follows_pause else distance

    ends = []
    taken = 0  # words
    for weight, weight_so_far in zip(weights, accumulate(weights), strict=True):
        if weight > 0 and shares_left == 1:
            taken = len(words)
        elif weight > 0:
            shares_left -= 1
            ideal = len(text) * weight_so_far / total
            # This share takes at least one word, and leaves one for each that follows.
            least = min(taken + 1, len(words))
            most = max(len(words) - shares_left, least)
            nearest = bisect_left(offsets, ideal)
            counts = {min(max(count, least), most) for count in range(nearest - 8, nearest + 8)}
            _, taken = min((cost(count, ideal), count) for count in counts)
        ends.append(offsets[taken])
    return ends
