"""HTML and XHTML. The markup is never parsed into a tree, so it comes out as it went in."""

import html
import re
from collections.abc import Callable, Iterator
from functools import partial

from quickturn.documents.formats.inline import Inline, text_of
from quickturn.documents.formats.limits import (
    MAX_MARKS,
    MAX_NESTING,
    check_count,
    check_marks,
    count_lines,
    too_deep,
)
from quickturn.documents.formats.segments import (
    InPlaceEditor,
    InputFile,
    OutputOptions,
    Replace,
    SegmentedDocument,
)
from quickturn.text.languages import is_right_to_left
from quickturn.text.sentences import has_letters
from quickturn.translation.markup.attributes import (
    read_attributes,
    readable_attributes,
    with_attributes,
)
from quickturn.translation.markup.parser import (
    MarkupParagraph,
    MarkupToken,
    read_tokens,
    tokenize,
)
from quickturn.translation.segmentation import needs_translation

_CHARSET = re.compile(
    r"(?P<prefix>(?:<meta\b[^<>]{0,200}?\bcharset|<\?xml\b[^<>]{0,200}?\bencoding)"
    r"""\s*=\s*["']?)(?P<label>[\w:.-]+)""",
    re.IGNORECASE,
)
_INTERNAL_DTD = re.compile(r"[^\[]{0,1000}?<!DOCTYPE[^<>\[]*+\[.*?\]\s*>", re.DOTALL)
_HEAD_TAG = re.compile(r"<head(?:\s[^<>]*)?(?<!/)>", re.IGNORECASE)
_TITLE_TAG = re.compile(r"<(?:title|h1)\b", re.IGNORECASE)
_DATA_URL = re.compile(r"""data:[^\s"'<>)]{100,}""")
_DATA_URL_PLACEHOLDER = re.compile(r"data:embedded/\d+;")
_HTML_SIGN = re.compile(
    r"(?i)</[a-z][a-z0-9]*\s*>|<(?:br|hr|img|p|li)(?:[\s/][^<>]*)?>|&(?:#x?[0-9a-f]+|amp|nbsp|quot);"
)
_BLOCK_TAG = re.compile(r"(?i)<(?:br|p|div|li|td|h\d)\b")
# What a shop's own software reads in a text: WordPress's shortcodes, the variables of its plug-ins,
# and line breaks as WooCommerce exports them. A word in brackets may be only a word.
_SHOP_CODE = re.compile(
    r"""(?P<variable>%%\w{1,60}%%)
    | (?P<code> \[/[a-z][\w-]{0,60}\] | \[[a-z]{1,30}[_-][\w-]{1,60}\] | (?:\\r)?\\n
      | \[[a-z][\w-]{0,60}+\s++[\w-]{1,60}+=[^\[\]]{1,2000}+\]
      | \[(?P<name>[a-z]{1,30})\](?=(?s:.){0,2000}?\[/(?P=name)\]) )""",
    re.VERBOSE,
)
_FRAGMENT_MARK = re.compile(
    rf"<[^<>]*+> | (?P<breaks>[\r\n]\s*+) | {_SHOP_CODE.pattern}", re.VERBOSE
)
_MARK_PLACEHOLDER = re.compile(r'<(?:br|img) data-mark="\d+">')
_SVG_TEXT = re.compile(
    r"<(?:svg:)?text[\s>](?:(?!<(?:svg:)?text[\s>]).){0,2000}?</(?:svg:)?text>", re.DOTALL
)


def open_document(file: InputFile) -> "HtmlDocument":
    """Open an .html, .htm or .xhtml file."""
    text = decode_page(file)
    check_marks(text)
    return HtmlDocument(text, file.suffix, with_bom=file.has_bom)


def decode_page(file: InputFile) -> str:
    """Return the text of HTML or XML, which may declare its own encoding."""
    declared = _CHARSET.search(file.data[:4096].decode("latin_1"))
    return (file.as_declared(declared["label"]) if declared else file).decode()


def is_html(text: str) -> bool:
    """Whether a text that may be plain, such as a cell's, has HTML's tags or entities."""
    return bool(_HTML_SIGN.search(text))


class HtmlEditor(InPlaceEditor):
    """A text file with stretches of HTML in it: a web page, or Markdown."""

    format = "html"

    def __init__(self, suffix: str, *, with_bom: bool) -> None:
        super().__init__(suffix, with_bom=with_bom)
        self._attribute_translations: dict[str, str] = {}
        self._html_parts: list[range] = []  # the indexes into `parts` of each stretch

    def add_html(self, markup: str) -> None:
        """Append HTML, with a segment for each paragraph and each attribute that people read."""
        tokens = _tokens(markup)
        attributes: dict[str, str] = {}  # an ordered set, which this trial run fills
        _rewrite_tags(markup, tokens, lambda text: attributes.setdefault(text, text))
        first_part = len(self.parts)
        position = 0
        is_title = False
        for start, end in _paragraph_spans(markup, tokens):
            between = markup[position:start]
            self.parts.append(between)
            is_title = is_title or bool(_TITLE_TAG.search(between))
            self._add_paragraph(
                markup[start:end], self.append_replaceable(markup[start:end]), is_title
            )
            position = end
        self.parts.append(markup[position:])
        self._html_parts.append(range(first_part, len(self.parts)))
        for text in attributes:
            self.add_text(text, partial(self._attribute_translations.__setitem__, text))
        for label in _SVG_TEXT.finditer(markup):
            words = " ".join(html.unescape(re.sub("<[^<>]*>", " ", label[0])).split())
            if has_letters(words):
                self.report("untranslated", "It is part of an SVG picture.", words)

    def _add_paragraph(self, markup: str, replace_part: Replace, is_title: bool) -> None:
        """Add a paragraph as a segment, with short placeholders for the files embedded in it."""
        data_urls: dict[str, str] = {}

        def hide_url(url: re.Match[str]) -> str:
            placeholder = f"data:embedded/{len(data_urls)};"
            data_urls[placeholder] = url[0]
            return placeholder

        def restore_urls(text: str) -> None:
            replace_part(_DATA_URL_PLACEHOLDER.sub(lambda m: data_urls.get(m[0], m[0]), text))

        self.add_segment(_DATA_URL.sub(hide_url, markup), restore_urls, is_title=is_title)

    def translate_attributes(self, language: str) -> None:
        """Put in the translations of attributes, and declare the new language and direction."""

        def translate(text: str) -> str:
            return self._attribute_translations.get(text, text)

        for indexes in self._html_parts:
            markup = "".join(self.parts[indexes.start : indexes.stop])
            markup = _rewrite_tags(markup, _tokens(markup), translate, language)
            # Empty parts fill the rest, so that later indexes stay valid.
            self.parts[indexes.start : indexes.stop] = [markup] + [""] * (len(indexes) - 1)


class HtmlDocument(HtmlEditor):
    """A whole web page."""

    def __init__(self, text: str, suffix: str, *, with_bom: bool) -> None:
        super().__init__(suffix, with_bom=with_bom)
        dtd = _INTERNAL_DTD.match(text)  # its entities are copied, never resolved
        start = dtd.end() if dtd else 0
        self.parts.append(text[:start])
        self.add_html(text[start:])

    def serialise(self, output: OutputOptions) -> bytes:
        self.translate_attributes(output.language)
        self._correct_charset()
        return super().serialise(output)

    def _correct_charset(self) -> None:

        def corrected(charset: re.Match[str]) -> str:
            is_utf8 = charset["label"].lower() == "utf-8"
            return charset[0] if is_utf8 else f"{charset['prefix']}utf-8"

        text, declarations = _CHARSET.subn(corrected, "".join(self.parts))
        self.parts = [text if declarations else self._declare_utf8(text)]

    def _declare_utf8(self, text: str) -> str:
        """Add a charset to a page that has none, or else use a byte order mark."""
        text, heads = _HEAD_TAG.subn(r'\g<0><meta charset="utf-8"/>', text, count=1)
        if not heads:
            self.with_bom = True
        return text


class XhtmlDocument(HtmlDocument):
    """A page that is read as XML, which is UTF-8 unless it says otherwise."""

    def _declare_utf8(self, text: str) -> str:
        return text


class _HtmlFragment(HtmlEditor):
    """HTML inside another file. Shops show its empty lines, and without blocks all its lines."""

    def __init__(self, markup: str) -> None:
        super().__init__(".html", with_bom=False)
        self._breaks_at_lines = 2 if _BLOCK_TAG.search(markup) else 1
        self.add_html(markup)

    def _add_paragraph(self, markup: str, replace_part: Replace, is_title: bool) -> None:
        marks: dict[str, str] = {}  # by their placeholder

        def hide(found: re.Match[str]) -> str:
            is_break = found["code"] or count_lines(found["breaks"] or "") >= self._breaks_at_lines
            if not (is_break or found["variable"]):
                return found[0]
            placeholder = f'<{"br" if is_break else "img"} data-mark="{len(marks)}">'
            marks[placeholder] = found[0]
            return placeholder

        def restore(text: str) -> None:
            replace_part(_MARK_PLACEHOLDER.sub(lambda found: marks.get(found[0], found[0]), text))

        hidden = _FRAGMENT_MARK.sub(hide, markup)
        if not marks or has_letters(_MARK_PLACEHOLDER.sub("", hidden)):
            super()._add_paragraph(hidden, restore, is_title=False)


class EmbeddedTexts:
    """The texts of a document that may each be plain or HTML, such as a catalogue's cells."""

    def __init__(self, document: SegmentedDocument) -> None:
        self._document = document
        self._fragments: dict[str, tuple[_HtmlFragment, list[Replace]]] = {}  # by their markup
        self._marks = 0

    def add(self, text: str, replace: Replace) -> None:
        """Add a text to the document. If it is HTML, it is replaced only by `finish`."""
        if not is_html(text):
            if has_letters(text):
                self._document.add_inlines(_plain_inlines(text), lambda new: replace(text_of(new)))
            return
        if text not in self._fragments:
            self._marks += text.count("<")
            check_count(self._marks, MAX_MARKS, "tags and marks")
            fragment = _HtmlFragment(text)
            self._document.include(fragment)
            self._fragments[text] = (fragment, [])
        self._fragments[text][1].append(replace)

    def finish(self, language: str) -> None:
        """Replace each text that is HTML, once the translations are in."""
        for original, (fragment, places) in self._fragments.items():
            fragment.translate_attributes(language)
            markup = "".join(fragment.parts)
            for replace_text in places if markup != original else ():
                replace_text(markup)


def _plain_inlines(text: str) -> list[Inline]:
    """Split a text that is not HTML into its words and the codes of a shop's software."""
    inlines = []
    position = 0
    for found in _SHOP_CODE.finditer(text):
        inlines.append(Inline("text", text[position : found.start()]))
        inlines.append(Inline("atom" if found["variable"] else "break", found[0], value=found))
        position = found.end()
    return [*inlines, Inline("text", text[position:])]


def _tokens(markup: str) -> list[MarkupToken]:
    tokens: list[MarkupToken] = []
    for _ in tokenize(markup, tokens):
        pass
    return tokens


def _paragraph_spans(markup: str, tokens: list[MarkupToken]) -> Iterator[tuple[int, int]]:
    """Yield where each paragraph to translate starts and ends, less the space around it."""
    # A paragraph knows only its start. It ends where the markup before the next one begins.
    previous = None
    markup_between = 0
    for block in (*read_tokens(markup, tokens), MarkupParagraph("", len(markup))):
        if isinstance(block, str):
            markup_between += len(block)
            continue
        if previous and needs_translation(previous.text):
            raw = markup[previous.offset : block.offset - markup_between]
            start = previous.offset + len(raw) - len(raw.lstrip())
            yield start, start + len(raw.strip())
        previous = block
        markup_between = 0


def _rewrite_tags(
    markup: str, tokens: list[MarkupToken], translate: Callable[[str], str], language: str = ""
) -> str:
    """Apply `_rewrite_tag` to every opening tag outside the elements that are not translated."""
    parts: list[str] = []
    position = 0
    depth = 0
    untranslated_until = -1  # the index of a token
    for index, token in enumerate(tokens):
        if token.partner is not None:
            depth += 1 if token.kind == "open" else -1
            if depth > MAX_NESTING:
                raise too_deep()
        if token.untranslated:
            untranslated_until = max(untranslated_until, token.partner or index)
        if token.kind in ("open", "void") and index > untranslated_until:
            tag = markup[token.start : token.end]
            if "=" in tag or token.name == "html":
                parts.append(markup[position : token.start])
                parts.append(_rewrite_tag(tag, token.name, translate, language))
                position = token.end
    return "".join(parts) + markup[position:]


def _rewrite_tag(tag: str, name: str, translate: Callable[[str], str], language: str) -> str:
    """Translate the attributes that people read, and set those of the language if it is given."""
    old = read_attributes(tag, name)
    new = {key: translate(value) for key, value in readable_attributes(name, old).items()}
    if language:
        new |= _language_attributes(name, old, language)
    return with_attributes(tag, name, new)


def _language_attributes(element: str, attributes: dict[str, str], language: str) -> dict[str, str]:
    """Return the `lang` and `dir` that an element should have in the translation."""
    new: dict[str, str] = {key: language for key in ("lang", "xml:lang") if key in attributes}
    direction = "rtl" if is_right_to_left(language) else "ltr"
    has_direction = "dir" in attributes and element in ("html", "body")
    if has_direction or (element == "html" and direction == "rtl"):
        new["dir"] = direction
    if element == "html":
        new["lang"] = language
    return new
