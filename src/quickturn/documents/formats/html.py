"""HTML and XHTML. The markup is never parsed into a tree, so it comes out as it went in."""

import codecs
import html
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from quickturn.documents.formats.limits import MAX_NESTING, too_deep
from quickturn.documents.formats.segments import InPlaceEditor, OutputOptions
from quickturn.text.lines import has_words, is_right_to_left
from quickturn.translation.markup.parser import (
    ATTRIBUTE,
    MarkupParagraph,
    MarkupToken,
    read_tokens,
    tokenize,
)

_CHARSET = re.compile(
    r"((?:<meta\b[^<>]{0,200}?\bcharset|<\?xml\b[^<>]{0,200}?\bencoding)"
    r"""\s*=\s*["']?)([\w:.-]+)""",
    re.IGNORECASE,
)
# Browsers read these labels as their supersets.
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "iso8859-1": "cp1252", "ascii": "cp1252"}
_DECLARATIONS = re.compile(r"[^\[]{0,1000}?<!DOCTYPE[^<>\[]*+\[.*?\]\s*>", re.DOTALL)
_EMBEDDED = re.compile(r"""data:[^\s"'<>)]{100,}""")
_READ_ATTRIBUTES = ("alt", "title", "placeholder", "aria-label", "label", "summary")
_DESCRIPTIONS = re.compile(r"(?:og:|twitter:)?(?:description|title)|keywords")
_TITLE = re.compile(r"<(?:title|h1)\b", re.IGNORECASE)


def declared_encoding(data: bytes) -> str | None:
    """A page that was saved again as UTF-8 often keeps its old label, which then does not count."""
    with suppress(UnicodeError):
        data.decode()
        return None
    if declared := _CHARSET.search(data[:4096].decode("latin_1")):
        with suppress(LookupError, UnicodeError):
            name = codecs.lookup(declared[2]).name
            data.decode(name := _SUPERSETS.get(name, name))
            return None if name.startswith("utf") else name
    return None


class Marked(InPlaceEditor):
    """A text file with stretches of HTML in it."""

    def __init__(self, suffix: str, *, marked: bool) -> None:
        super().__init__(suffix, marked=marked)
        self._attributes: dict[str, str] = {}
        self._stretches: list[range] = []  # of `parts`

    def add_html(self, markup: str) -> None:
        attributes: dict[str, str] = {}
        _rewritten(
            markup, tokens := _tokens(markup), lambda text: attributes.setdefault(text, text)
        )
        first, position, is_title = len(self.parts), 0, False
        for start, end in _paragraphs(markup, tokens):
            self.parts.append(between := markup[position:start])
            is_title = is_title or bool(_TITLE.search(between))
            self._paragraph(markup[start:end], is_title)
            position = end
        self.parts.append(markup[position:])
        self._stretches.append(range(first, len(self.parts)))
        for text in attributes:
            self.add_text(text, partial(self._attributes.__setitem__, text))

    def _paragraph(self, markup: str, is_title: bool) -> None:
        put, embedded = self.hold(markup), dict[str, str]()

        def stand_in(match: re.Match[str]) -> str:
            embedded[name := f"data:embedded/{len(embedded)};"] = match[0]
            return name

        def restore(text: str) -> None:
            put(re.sub(r"data:embedded/\d+;", lambda m: embedded.get(m[0], m[0]), text))

        self.add(_EMBEDDED.sub(stand_in, markup), restore, is_title=is_title)

    def save(self, target: OutputOptions) -> bytes:
        for stretch in self._stretches:
            markup = "".join(self.parts[stretch.start : stretch.stop])
            tokens = _tokens(markup)
            markup = _rewritten(
                markup, tokens, lambda t: self._attributes.get(t, t), target.language
            )
            self.parts[stretch.start : stretch.stop] = [markup] + [""] * (len(stretch) - 1)
        self.declare()
        return super().save(target)

    def declare(self) -> None:
        """Lets a whole page say that it is now UTF-8."""


class Page(Marked):
    def __init__(self, text: str, suffix: str, *, marked: bool) -> None:
        super().__init__(suffix, marked=marked)
        prolog = _DECLARATIONS.match(text)  # its entities are copied, never resolved
        self.parts.append(prolog[0] if prolog else "")
        self.add_html(text[len(self.parts[0]) :])

    def declare(self) -> None:
        text, declared = _CHARSET.subn(
            lambda m: m[0] if m[2].lower() == "utf-8" else f"{m[1]}utf-8", "".join(self.parts)
        )
        if not declared:
            head = r"(?i)<head(?:\s[^<>]*)?(?<!/)>"
            text, declared = re.subn(head, r'\g<0><meta charset="utf-8"/>', text, count=1)
        self.parts, self.marked = [text], self.marked or not declared


def _tokens(markup: str) -> list[MarkupToken]:
    tokens: list[MarkupToken] = []
    for _ in tokenize(markup, tokens):
        pass
    return tokens


def _paragraphs(markup: str, tokens: list[MarkupToken]) -> Iterator[tuple[int, int]]:
    """Where each paragraph with words starts and ends, without the white space around it."""
    waiting, copied = None, 0
    for block in (*read_tokens(markup, tokens), MarkupParagraph("", len(markup))):
        if isinstance(block, str):
            copied += len(block)
            continue
        if waiting and has_words(waiting.text):
            raw = markup[waiting.offset : block.offset - copied]
            start = waiting.offset + len(raw) - len(raw.lstrip())
            yield start, start + len(raw.strip())
        waiting, copied = block, 0


def _rewritten(
    markup: str, tokens: list[MarkupToken], translate: Callable[[str], str], language: str = ""
) -> str:
    """With other values for the attributes that people read, and for those of the language."""
    parts, position, depth, kept_until = list[str](), 0, 0, -1
    for index, token in enumerate(tokens):
        if token.partner is not None:
            depth += 1 if token.kind == "open" else -1
            if depth > MAX_NESTING:
                raise too_deep()
        if token.untranslated:
            kept_until = max(kept_until, token.partner or index)
        if token.kind in ("open", "void") and index > kept_until:
            tag = markup[token.start : token.end]
            if "=" in tag or token.name == "html":
                parts += markup[position : token.start], _tag(tag, token.name, translate, language)
                position = token.end
    return "".join(parts) + markup[position:]


def _tag(tag: str, name: str, translate: Callable[[str], str], language: str) -> str:
    head, body = tag[: len(name) + 1], tag[len(name) + 1 : -1]
    values = {key.lower(): html.unescape("".join(value)) for key, *value in ATTRIBUTE.findall(body)}
    readable = set(_READ_ATTRIBUTES) if values.get("translate") != "no" else set()
    if name == "link":  # its title names a style sheet
        readable.clear()
    elif name == "input" and values.get("type", "").lower() in ("button", "reset", "submit"):
        readable.add("value")
    elif name == "meta" and _DESCRIPTIONS.fullmatch(values.get("name", values.get("property", ""))):
        readable.add("content")
    wanted = {key: translate(value) for key, value in values.items() if key in readable}
    if language:
        wanted |= {key: language for key in ("lang", "xml:lang") if key in values}
        direction = "rtl" if is_right_to_left(language) else "ltr"
        if ("dir" in values and name in ("html", "body")) or (name, direction) == ("html", "rtl"):
            wanted["dir"] = direction
        if name == "html":
            wanted["lang"] = language

    def replaced(match: re.Match[str]) -> str:
        key = match[1].lower()
        changed = wanted.get(key, values[key]) != values[key]
        return f'{match[1]}="{html.escape(wanted[key])}"' if changed else match[0]

    added = "".join(f' {key}="{value}"' for key, value in wanted.items() if key not in values)
    return f"{head}{added}{ATTRIBUTE.sub(replaced, body)}>"
