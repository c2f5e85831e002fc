"""One message of a locale file: its words are translated, and its syntax comes back as it was.

Placeholders of all the usual libraries are known at once, since a JSON file does not say which
library reads it. A translation that does not have its source's placeholders is never written.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from quickturn.documents.formats import limits
from quickturn.documents.formats.inline import Inline, Wrapper, WrapperEdge, with_edges
from quickturn.documents.formats.locale.plurals import missing_categories
from quickturn.documents.formats.segments import (
    InPlaceEditor,
    InputFile,
    OutputOptions,
    Replace,
)
from quickturn.documents.locales import known_code
from quickturn.documents.review import ReviewKind
from quickturn.text.languages import base_code, is_spaced
from quickturn.text.sentences import has_letters
from quickturn.translation import icu

_PRINTF = r"[-+0#']*(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:hh?|ll?|[zjtL])?[diouxXeEfFgGcsrp@]"
_BRACES = r"\{ (?: [^{}] | \{ (?:[^{}]|\{[^{}]{0,200}+\}){0,200}+ \} ){0,200}+ \}"
_LINK_TARGET = r"\]\( (?:[^()\s{]|\{[^()]{0,200}?\}){1,2000}+ \)"
_DATE_FIELD = r"(?:y++|Y++|M++|d++|Do|D++|E++|H++|h++|m++|s++|[aA])"
_DATE_PATTERN = rf"(?=.{{0,20}}?(?:yy|YY|MM|mm)) {_DATE_FIELD} (?:[-/.,:\ ]++{_DATE_FIELD}){{1,8}}"
_SYNTAX = re.compile(
    rf"""
    (?P<named> [$%]?\{{\s*[\w.]{{1,60}}\s*\}} | \{{\{{\s*[\w.]{{1,60}}\s*\}}\}}(?!\}})
      | %\(\w{{1,60}}\)[sd](?![a-z]) )
    | (?P<interval> (?:^|(?<=\|)) \s* [\[\]] -?(?:\d+|Inf|\*) , \s* -?(?:\d+|Inf|\*) [\[\]] )
    | (?P<setting> \A (?: ltr | rtl | t:[\w.-]+ | {_DATE_PATTERN} ) \Z )
    | (?P<markdown_start> \[(?=[^\[\]]{{1,500}}+{_LINK_TARGET}) | (?<![\w*])\*\*(?=[^\s*]) )
    | (?P<markdown_end> {_LINK_TARGET} | (?<=[^\s*])\*\*(?!\*) )
    | (?P<atom>
        [$%\#]?{_BRACES}
      | <(?P<raw>code|kbd|script|style)\b[^<>]*+>[^<]*+</(?P=raw)>
      | \$t\([^()]{{1,200}}\) | @(?:\.\w+)?:(?:[\w.-]*\w|\([\w.-]+\)) | \$\w+\$ | \$\d(?![\d.,])
      | (?<![\w:]):[a-z][a-zA-Z_]++ | __\w+__ | &(?:[A-Za-z]\w{{1,10}}|\#\w{{2,7}}); | %%
      | (?!\A\[\w+\]\Z) \[[a-z_]\w{{0,60}}+\]
      | %<\w+>{_PRINTF} | %(?:\d+\$|\([\w.]+\)){_PRINTF} | %(?![sd]%)[A-Za-z_][\w.]++% )
    | (?P<positional> (?<!\d)%{_PRINTF} | %[sd](?![a-z]) )
    | (?P<code> (?<!\d)%(?:[-_^]?[A-Za-z]|\d+) )
    | (?P<tag> <(?P<closing>/)?(?P<name>\w[\w:.-]*+)(?:\s(?:[^<>"]|"[^"]*+"){{0,2000}}+)?/?> )
    | (?P<bar> [ ]?\|[ ]? )
    | (?P<count> \# )
    """,
    re.VERBOSE,
)
_COUNT = re.compile(r"(?i)\W+(?:\w*count|n|num\w*|quantity|qty)(?:\W+|\)[ds])|%l*[diu]|%\(\w+\)d")
_LAST_PLACEHOLDER = re.compile(r"\{\s*(\w+)\s*\} \Z")
_BLOCK_TAGS = re.compile(r"(?i)br|p|div|[uo]l|li|h[1-6r]|t[rdh]|table")
# The signs that mark the letter of a menu item's shortcut, as in "&File" and "_File"
_SHORTCUTS = {sign: re.compile(rf"(?<![^\s]){sign}[^\W\d_]+(?![\w;])") for sign in "&_"}
_LOST_SYNTAX = "Its translation did not keep its placeholders."
_MAX_REPEATED_CHARACTERS = 200  # around an ICU argument
_SHORTCUTS_FROM = 3  # messages, below which "&" is just an ampersand


class MessageTraits(NamedTuple):
    """What a file says of a message, beyond its text."""

    is_printf: bool = False  # every % in it is syntax
    can_number: bool = False  # %s may become %2$s
    plural_form: str = ""  # as ICU selects it, if it is one: few, =21
    is_added_form: bool = False  # the source has no such form, so its text is that of another
    count_name: str = ""  # of the ICU plural that it lies in, where "#" is the number too
    follows_count: bool = False  # as in "{n} {n, plural, one {file} other {files}}"


_NO_TRAITS = MessageTraits()


@dataclass
class _Tag:
    """The value of a wrapper: an element's two tags."""

    opening: str
    closing: str


@dataclass
class _Choice:
    """The value of an atom that is an ICU argument with branches."""

    parts: "list[str | LocaleMessage]"


class LocaleDocument(InPlaceEditor):
    """A file of messages. Its subclasses find them, and write their translations."""

    format = "html"

    def __init__(self, file: InputFile, suffix: str) -> None:
        super().__init__(suffix, with_bom=False)
        self.target = file.target
        self.locale = file.locale or file.target  # the target, with any region
        self._source = file.source
        self._marks = 0
        self._pending: list[tuple[str, Replace, str, MessageTraits]] = []
        self._messages: list[tuple[LocaleMessage, Replace]] = []

    def add_message(self, text: str, write: Replace, traits: MessageTraits = _NO_TRAITS) -> None:
        """Add a message. `write` gets its translation, or else the message, when the file is saved.

        Call `finish_reading` after the last.
        """
        self._marks += sum(text.count(sign) for sign in "<{%|#")
        limits.check_count(self._marks, limits.MAX_MARKS, "tags and marks")
        self._pending.append((text, write, self.place, traits))

    def finish_reading(self) -> None:
        """Make segments of the messages, now that it is known whether they mark shortcuts."""
        texts = [*self.kept_texts, *(text for text, *_ in self._pending)]
        counts = {sign: sum(map(bool, map(_SHORTCUTS[sign].search, texts))) for sign in _SHORTCUTS}
        sign = max(counts, key=counts.__getitem__)
        shortcut = sign if counts[sign] >= _SHORTCUTS_FROM else ""
        for text, write, place, traits in self._pending:
            self.place = place
            message = LocaleMessage(self, _with_whole_branches(text), traits, shortcut)
            self._messages.append((message, partial(_write_unless_same, write, text)))
        self._pending.clear()

    def has_translations(self, declared: str) -> bool:
        """Whether translations in a language that the file declares, if it does, are to be kept."""
        return known_code(declared) in (None, self.target)

    def is_source(self, declared: str) -> bool:
        """Whether a language that the file declares is the one to translate from."""
        return base_code(known_code(declared) or "") == base_code(self._source or "en")

    def write_messages(self) -> None:
        """Give each message's writer its result."""
        for message, write in self._messages:
            write(message.result())

    def serialise(self, output: OutputOptions) -> bytes:
        self.write_messages()
        return super().serialise(output)


class LocaleMessage:
    """A message, or one branch of an ICU argument."""

    def __init__(
        self, document: LocaleDocument, text: str, traits: MessageTraits, shortcut_sign: str = ""
    ) -> None:
        self._document = document
        self._place = document.place
        self._source = text
        self._traits = traits
        self._shortcut, text = _without_shortcut(text, shortcut_sign)
        self._original = _with_wrappers(list(self._read(text)))
        self._inlines = self._original
        words = (inline.text for inline in self._original if inline.kind == "text")
        if not any(has_letters(_SYNTAX.sub("", text)) for text in words):
            return
        count = self._count_placeholder(text)
        if count is not None:
            # The translator puts a number of this form in a branch's "#", so the noun agrees.
            counted = text.replace(count, "#") if count else f"# {text}"
            branch = f"{{n, plural, {traits.plural_form or 'other'} {{{counted}}}}}"
            document.add_text(branch, partial(self._take_branch, count))
            return
        document.add_inlines(self._original, self._take_translation)
        if traits.is_added_form:
            self._report("in_doubt", "The source lacks this plural form, so it copies another.")

    def _count_placeholder(self, text: str) -> str | None:
        """Return what stands for the number in a message that has no other syntax but names.

        It is "" where the number stands just before the message.
        """
        if any(inline.wrappers or isinstance(inline.value, _Choice) for inline in self._original):
            return None
        found = list(_SYNTAX.finditer(text))
        if name := self._traits.count_name:
            counts = [each[0] for each in found if each[0].strip("{ }") in ("#", name)]
        else:
            counts = [each[0] for each in found if _COUNT.fullmatch(each[0])]
        others = [each for each in found if each[0] not in counts and not each["named"]]
        if not found and self._traits.follows_count:
            return ""
        if len(counts) != 1 or others:
            return None
        counts_a_noun = re.search(rf"{re.escape(counts[0])} [^\W\d]", text)
        return counts[0] if self._traits.plural_form or counts_a_noun else None

    def _take_branch(self, count: str, translation: str) -> None:
        argument = icu.parse_argument(translation, 0)
        branch = argument.branches[0] if argument else None
        text = translation[branch.start : branch.end] if branch else ""
        text = text.replace("#", count) if count else re.sub("^# *| *#", "", text)
        if text:
            self._take_translation(list(self._read_simple(text)))
        else:
            self._report("untranslated", _LOST_SYNTAX)

    def _read(self, text: str) -> Iterator[Inline]:
        position = 0
        for argument in icu.find_arguments(text):
            yield from self._read_simple(text[position : argument.start])
            yield Inline("atom", value=self._read_choice(text, argument))
            position = argument.end
        yield from self._read_simple(text[position:])

    def _read_simple(self, text: str) -> Iterator[Inline]:
        """Read a stretch with no branches. The translator itself protects `{name}`."""
        position = 0
        for found in _SYNTAX.finditer(text):
            if found["named"] or (found["count"] and not self._traits.count_name):
                continue
            yield Inline("text", text[position : found.start()])
            is_break = (
                found["bar"] or found["interval"] or _BLOCK_TAGS.fullmatch(found["name"] or "")
            )
            yield Inline("break" if is_break else "atom", found[0], value=found)
            position = found.end()
        yield Inline("text", text[position:])

    def _read_choice(self, text: str, argument: icu.Argument) -> _Choice:
        """Read an argument's branches, and add those that the target's plurals need."""
        before = _LAST_PLACEHOLDER.search(text, max(argument.start - 80, 0), argument.start)
        shared = MessageTraits(
            count_name=self._traits.count_name if argument.type == "select" else argument.name,
            follows_count=argument.type == "plural" and bool(before and before[1] == argument.name),
        )
        sources: dict[str, str] = {}  # by selector
        parts: list[str | LocaleMessage] = []
        position = argument.start
        for branch in argument.branches:
            words = text[branch.start : branch.end]
            sources[branch.selector] = words
            form = branch.selector if argument.type == "plural" else ""
            traits = shared._replace(plural_form=form)
            parts += [text[position : branch.start], LocaleMessage(self._document, words, traits)]
            position = branch.end
        if argument.type == "plural" and "other" in sources:
            for form in missing_categories(self._document.locale, sources):
                traits = shared._replace(plural_form=form, is_added_form=True)
                parts += [f"}} {form} {{", LocaleMessage(self._document, sources["other"], traits)]
        return _Choice([*parts, text[position : argument.end]])

    def _take_translation(self, inlines: list[Inline]) -> None:
        if self._syntax(inlines) != self._syntax(self._original):
            self._report("untranslated", _LOST_SYNTAX)
            return
        self._inlines = inlines
        order = [inline.value for inline in self._original if _is_positional(inline)]
        places = [index for index, inline in enumerate(inlines) if _is_positional(inline)]
        if len(order) < 2 or [inlines[index].value for index in places] == order:
            return
        can_number = self._traits.can_number and not any("*" in found[0] for found in order)
        for index, found in zip(places, order, strict=True):
            moved = inlines[index]
            numbered = f"%{order.index(moved.value) + 1}${moved.text[1:]}"
            inlines[index] = moved.with_text(numbered if can_number else found[0])
        if not can_number:
            reason = "Its placeholders have no names or numbers, so they could not change places."
            self._report("in_doubt", reason, self.result())

    def _syntax(self, inlines: Sequence[Inline]) -> Counter[str]:
        """Count all that a program would read in a message, apart from the branches."""
        text = "".join(
            item.text if isinstance(item, Inline) else _tag_at(item) for item in with_edges(inlines)
        )
        signs = "{}%" if self._traits.is_printf else "{}"
        found = Counter(match[0].strip() for match in _SYNTAX.finditer(text) if not match["count"])
        found.update(
            {sign: text.count(sign) for sign in signs + "#" * bool(self._traits.count_name)}
        )
        return +found

    def _report(self, kind: ReviewKind, reason: str, translation: str = "") -> None:
        self._document.report(kind, reason, self._source, translation, place=self._place)

    def result(self) -> str:
        """Return the translated message, or the source if nothing in it has been translated."""
        parts = []
        has_shortcut = not self._shortcut
        for item in with_edges(self._inlines):
            if isinstance(item, WrapperEdge):
                parts.append(_tag_at(item))
            elif isinstance(item.value, _Choice):
                parts += [p if isinstance(p, str) else p.result() for p in item.value.parts]
            elif item.kind == "text" and not has_shortcut:
                parts.append(_with_shortcut(item.text, self._shortcut, self._document.target))
                has_shortcut = parts[-1] != item.text
            else:
                parts.append(item.text)
        text = "".join(parts)
        if self._inlines is self._original and self._shortcut:
            return self._source
        is_quoting = icu.with_safe_apostrophes(self._source) != self._source
        return text if is_quoting else icu.with_safe_apostrophes(text)


def _write_unless_same(write: Replace, source: str, result: str) -> None:
    """Write a result, or the source as it was spelled if none of its words changed."""
    write(source if result == _with_whole_branches(source) else result)


def placeholders_of(text: str) -> Counter[str]:
    """Count a message's placeholders and tags."""
    return Counter(found[0] for found in _SYNTAX.finditer(text))


def _is_positional(inline: Inline) -> bool:
    return isinstance(inline.value, re.Match) and bool(inline.value["positional"])


def _tag_at(edge: WrapperEdge) -> str:
    tag: _Tag = edge.wrapper.value
    return tag.opening if edge.opens else tag.closing


def _with_wrappers(inlines: Sequence[Inline]) -> list[Inline]:
    """Turn each pair of inline tags that has words between them into a wrapper."""
    closings = _pair_tags(inlines)
    ends = set(closings.values())
    opened: list[Wrapper] = []
    wrapped = []
    for index, inline in enumerate(inlines):
        if index in closings:
            opened.append(Wrapper(_Tag(inline.text, inlines[closings[index]].text), is_link=True))
            if len(opened) > limits.MAX_NESTING:
                raise limits.too_deep()
        elif index in ends:
            opened.pop()
        elif inline.text or inline.kind != "text":
            wrapped.append(inline.with_wrappers(tuple(opened)))
    return wrapped


def _pair_tags(inlines: Sequence[Inline]) -> dict[int, int]:
    """Return the index of each element's closing tag, by that of its opening one."""
    closings = {}
    opened: list[int] = []
    last_content = -1
    for index, inline in enumerate(inlines):
        tag = inline.value if inline.kind == "atom" else None
        if not (isinstance(tag, re.Match) and _element_of(tag)):
            last_content = index if inline.text.strip() or inline.value else last_content
        elif not (tag["closing"] or tag["markdown_end"]):
            opened.append(index)
        elif opened and _element_of(inlines[opened[-1]].value) == _element_of(tag):
            start = opened.pop()
            if last_content > start:
                closings[start] = index
    return closings


def _element_of(tag: re.Match[str]) -> str:
    """Return what a tag or a mark of Markdown's opens or closes, or "" if it is neither."""
    if tag["markdown_start"] or tag["markdown_end"]:
        return "**" if tag[0] == "**" else "[]"
    return tag["name"] if tag["tag"] and not tag[0].endswith("/>") else ""


def _with_whole_branches(text: str) -> str:
    """Move the words around a message's one ICU argument into its branches, so that they agree."""
    arguments = icu.find_arguments(text)
    if len(arguments) != 1 or arguments[0].type == "selectordinal":
        return text
    [argument] = arguments
    before = text[: argument.start]
    after = text[argument.end :]
    around = before + after
    # Each placeholder is to appear as often as it did, and one sentence is enough to repeat.
    has_more = _SYNTAX.search(around) or re.search(r"[{}\n]|[.!?。] ?\w|'(?!\w)", around)
    if not has_letters(around) or len(around) > _MAX_REPEATED_CHARACTERS or has_more:
        return text
    parts = []
    position = argument.start
    for branch in argument.branches:
        parts += [text[position : branch.start], before, text[branch.start : branch.end], after]
        position = branch.end
    return "".join([*parts, text[position : argument.end]])


def _without_shortcut(text: str, sign: str) -> tuple[str, str]:
    """Split a message into its shortcut, such as "&F", and its words."""
    if not sign or text.count(sign) != 1:
        return "", text
    marked = re.search(rf"(?<![A-Z]){sign}[^\W_](?!\w*;)|^[A-Z]{sign}[a-z]", text)
    if not marked or sign not in _SYNTAX.sub("", text):
        return "", text
    return marked[0][-2:], text.replace(sign, "")


def _with_shortcut(text: str, shortcut: str, language: str) -> str:
    """Mark the shortcut's letter, or else the first. Chinese adds it in brackets: 文件(&F)."""
    sign = shortcut[0]
    letter = shortcut[1]
    words = _SYNTAX.sub(lambda found: " " * len(found[0]), text)
    if not has_letters(words):
        return text
    if not is_spaced(language):
        end = len(text.rstrip(".…:： "))
        return f"{text[:end]}({sign}{letter.upper()}){text[end:]}"
    found = re.search(re.escape(letter), words, re.IGNORECASE) or re.search(r"\w", words)
    return text[: found.start()] + sign + text[found.start() :] if found else text
