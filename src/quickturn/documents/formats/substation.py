"""ASS and SSA subtitles. Styles, timings, comments, drawings and override tags are copied."""

import re
from collections.abc import Iterator, Sequence

from quickturn.documents.formats import limits
from quickturn.documents.formats.inline import Wrapper
from quickturn.documents.formats.segments import InputFile
from quickturn.documents.formats.subtitles import TIME, CueDocument, TimedCue, seconds_of
from quickturn.text.lines import TextLine
from quickturn.text.sentences import has_letters

_USUAL_FIELDS = "layer start end style name marginl marginr marginv effect text".split()  # noqa: SIM905
_KINDS = ("dialogue", "comment", "picture", "sound", "movie", "command")
_EVENTS = re.compile(r"(?im)^[ \t]*\[Events\]|\r[ \t]*\[Events\]")
_OVERRIDES = re.compile(r"\{[^{}]*\}")
_DRAWING = re.compile(r"\\p[1-9][^{}]*\}[^{]*")
_PLACED = re.compile(r"\\(?:pos|move)\(")  # as a sign is
# One change of style, and the tag that ends it. Other overrides hold for a line or a syllable.
_STYLE = re.compile(r"\{\\(?P<name>[bius](?=[1-9])|[1-4]?c(?=&)|fs(?=\d)|fn|r(?=\w))[^\\{}]*\}")


def open_document(file: InputFile) -> "SubStationDocument":
    """Open an .ass or .ssa file."""
    return SubStationDocument(file)


class SubStationDocument(CueDocument):
    """A script with a segment for each sentence of its dialogue."""

    tags = _OVERRIDES

    def check_kind(self, text: str) -> None:
        if text.strip() and not _EVENTS.search(text):
            raise limits.corrupt("it has no [Events] section")

    def read_cues(self, lines: Sequence[TextLine]) -> Iterator[TimedCue]:
        names = _USUAL_FIELDS
        in_events = False
        for number, line in enumerate(lines, 1):
            kind, _, values = line.text.partition(":")
            kind = kind.strip().lower()
            if kind.startswith("["):
                in_events = kind == "[events]"
            elif in_events and kind == "format":
                names = [name.strip().lower() for name in values.split(",")]
            elif in_events and kind not in _KINDS and has_letters(kind) and kind[0] != ";":
                self.report("untranslated", "It is no event.", line.text, place=f"line {number}")
            if not (in_events and kind == "dialogue"):
                self.parts.append(line.text + line.ending)
                continue
            event = dict(zip(names, values.split(",", len(names) - 1), strict=False))
            times = [event.get(name, "").strip() for name in ("start", "end")]
            if len(event) < len(names) or names[-1] != "text":
                raise limits.corrupt(f"line {number} lacks some of the fields of its Format line")
            if not all(re.fullmatch(f"-?{TIME}", time) for time in times):
                raise limits.corrupt(f"line {number} lacks a time such as 0:00:01.00")
            self.place = f"line {number}"
            yield from self._read_event(line, event, [time.lstrip("-") for time in times])

    def _read_event(
        self, line: TextLine, event: dict[str, str], times: Sequence[str]
    ) -> Iterator[TimedCue]:
        text = event["text"]
        self.parts.append(line.text.removesuffix(text))
        replace = self.append_replaceable(text)
        self.parts.append(line.ending)
        if _DRAWING.search(text):
            words = _OVERRIDES.sub("", _DRAWING.sub("}", text))
            if has_letters(words.replace("\\N", "")):
                reason = "It is in one event with a drawing."
                self.report("untranslated", reason, self.unescape(words), place=self.place)
            return
        opened: list[Wrapper] = []
        lines = [self.parse_line(raw, opened) for raw in text.split("\\N")]
        voice = [event.get(name, "") for name in ("layer", "style", "name")]
        if _PLACED.search(text):
            voice.append(self.place)
        start_s, end_s = map(seconds_of, times)
        yield TimedCue(start_s, end_s, replace, "\\N", lines, opened, self.place, tuple(voice))

    def closing_tag(self, tag: re.Match[str]) -> str | None:
        style = _STYLE.fullmatch(tag[0])
        following = _OVERRIDES.search(tag.string, tag.end()) if style else None
        if not (style and following):
            return None
        endings = (r"{\r}", f"{{\\{style['name']}}}", f"{{\\{style['name']}0}}")
        return following[0] if following[0] in endings else None

    def unescape(self, raw: str) -> str:
        return raw.replace("\\n", " ").replace("\\h", "\xa0")

    def escape(self, text: str) -> str:
        # The format has no escapes, so what a player would obey is spelled with look-alikes.
        text = re.sub(r"\\(?=[Nnh]|\Z)", "＼", text).replace("{", "｛").replace("}", "｝")
        return text.replace("\xa0", "\\h")
