"""Gettext's PO and POT files. Only the header and the missing translations are written."""

import codecs
import gettext
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from babel.messages.pofile import escape

from quickturn.documents.formats import limits
from quickturn.documents.formats.locale.message import (
    LocaleDocument,
    MessageTraits,
    placeholders_of,
)
from quickturn.documents.formats.locale.plurals import (
    EVERYDAY_COUNTS,
    gettext_plural_forms,
)
from quickturn.documents.formats.segments import InputFile, Replace
from quickturn.text.lines import split_lines

_LINE = re.compile(
    r'\s*+(?P<keyword>msgctxt|msgid_plural|msgid|msgstr(?:\[\d\])?)?\s*+"(?P<text>(?:[^"\\]|\\.)*+)"\s*'
)
_CHARSET = re.compile(rb"Content-Type:[^\r\n]*?charset=([\w-]+)")
_PLURAL_FORMS = re.compile(r"nplurals\s*=\s*(?P<count>[1-9])\s*;\s*plural\s*=(?P<rule>[^;]{1,500})")
_CONTROLS = re.compile("[\0-\x1f]")
_NUMBERED_FORMATS = {"c-format", "objc-format", "php-format", "awk-format", "perl-format"}
_PRINTF_FORMATS = {*_NUMBERED_FORMATS, "python-format", "javascript-format", "ruby-format"}
_CHINESE_LOCALES = {"zh-Hans": "zh_CN", "zh-Hant": "zh_TW"}


def open_document(file: InputFile) -> "PoDocument":
    """Open a .po or .pot file."""
    declared = _CHARSET.search(file.data[:100_000])
    if declared:
        file = file.as_declared(declared[1].decode())
    text = file.decode()
    limits.check_lines(text)
    return PoDocument(text, file)


@dataclass
class _PoEntry:
    """A message: its lines up to the translation, and those of the translation."""

    line: int
    head: list[str] = field(default_factory=list)
    translation_lines: list[str] = field(default_factory=list)
    fields: dict[str, str] = field(default_factory=dict)  # by keyword

    @property
    def flags(self) -> set[str]:
        lines = (line.strip()[2:] for line in self.head if line.lstrip().startswith("#,"))
        return {flag.strip() for line in lines for flag in line.split(",")}

    @property
    def translations(self) -> list[str]:
        return [text for keyword, text in self.fields.items() if keyword.startswith("msgstr")]

    def head_without_fuzzy(self) -> str:
        """Return the head with no sign that the translation is a guess."""
        lines = []
        for line in self.head:
            if line.startswith("#,"):
                line = re.sub(r",\s*fuzzy\b", "", line)
                line = "" if line.strip() == "#" else line
            if not line.startswith("#|"):
                lines.append(line)
        return "".join(lines)


class PoDocument(LocaleDocument):
    """A catalogue with a segment for each message that has no translation into the target.

    A catalogue of another language is translated afresh. In that of the source language, `msgid`
    may be a key, so its translations are what is translated.
    """

    def __init__(self, text: str, file: InputFile) -> None:
        super().__init__(file, ".po")
        self._newline = "\r\n" if "\r\n" in text else "\n"
        entries = list(_read_entries(text))
        is_header = entries and entries[0].fields.keys() == {"msgid", "msgstr"}
        header = entries.pop(0) if is_header and not entries[0].fields["msgid"] else None
        self._write_header(header, any(any(entry.translations) for entry in entries))
        for entry in entries:
            self.place = f"line {entry.line}"
            if entry.fields:
                self._add_entry(entry)
            else:
                self.parts += entry.head
        self.finish_reading()

    def _write_header(self, header: _PoEntry | None, has_any_translation: bool) -> None:
        lines = header.fields["msgstr"].split("\n") if header else []
        fields = {
            name: value.strip() for name, _, value in (x.partition(":") for x in lines) if name
        }
        declared = fields.get("Language", "")
        self._keeps_translations = self.has_translations(declared)
        self._reads_translations = not self._keeps_translations and self.is_source(declared)
        is_own = self._keeps_translations and (bool(declared) or has_any_translation)
        if not (is_own and declared):
            fields["Language"] = _gettext_locale(self.locale)
        forms = _counts_by_form(fields.get("Plural-Forms", "")) if is_own else None
        if not forms:
            fields["Plural-Forms"] = gettext_plural_forms(self.locale)
        self._forms = forms or _counts_by_form(fields["Plural-Forms"]) or []
        fields.setdefault("MIME-Version", "1.0")
        fields["Content-Type"] = "text/plain; charset=UTF-8"
        fields["Content-Transfer-Encoding"] = "8bit"
        self.parts.append(header.head_without_fuzzy() if header else f'msgid ""{self._newline}')
        self.parts.append(self._field("msgstr", "".join(f"{n}: {v}\n" for n, v in fields.items())))
        if not header:
            self.parts.append(self._newline)

    def _add_entry(self, entry: _PoEntry) -> None:
        singular = entry.fields["msgid"]
        plural = entry.fields.get("msgid_plural")
        known = entry.translations if self._keeps_translations else []
        if any(known):
            self.kept_texts.append(singular)
            self.parts += entry.head
            if "fuzzy" in entry.flags:
                reason = "Its existing translation is marked fuzzy, so gettext will not use it."
                self.report("in_doubt", reason, singular, known[0], place=self.place)
            if all(known) and (plural is None or len(known) >= len(self._forms)):
                self.parts += entry.translation_lines
                return
        else:
            self.parts.append(entry.head_without_fuzzy())
        if self._reads_translations and all(entry.translations) and "fuzzy" not in entry.flags:
            singular = entry.translations[0]
            plural = None if plural is None else entry.translations[-1]
        traits = MessageTraits(
            is_printf=bool(entry.flags & _PRINTF_FORMATS),
            can_number=bool(entry.flags & _NUMBERED_FORMATS),
        )
        forms = [(singular, traits)] if plural is None else self._plurals(singular, plural, traits)
        for index, (source, form_traits) in enumerate(forms):
            keyword = "msgstr" if plural is None else f"msgstr[{index}]"
            write = partial(self._write_field, self.append_replaceable(""), keyword)
            if index < len(known) and known[index]:
                write(known[index])
            else:
                self.add_message(source, write, form_traits)

    def _plurals(
        self, singular: str, plural: str, traits: MessageTraits
    ) -> list[tuple[str, MessageTraits]]:
        """Return the text to translate for each form. "One file" cannot stand for 21 files."""
        has_number = placeholders_of(singular) == placeholders_of(plural)
        is_added = sum(map(bool, self._forms)) > 2
        forms = []
        for counts in self._forms:
            if 1 in counts and 2 not in counts and (has_number or max(counts) == 1):
                forms.append((singular, traits._replace(plural_form="one")))
                continue
            sample = next((f"={count}" for count in counts if count > 1), "other")
            forms.append((plural, traits._replace(plural_form=sample, is_added_form=is_added)))
        return forms

    def _write_field(self, replace_part: Replace, keyword: str, text: str) -> None:
        replace_part(self._field(keyword, text))

    def _field(self, keyword: str, text: str) -> str:
        lines = re.findall(r"[^\n]*\n|[^\n]+", text)
        strings = [text] if len(lines) < 2 else ["", *lines]
        spelled = self._newline.join(_escaped(string) for string in strings)
        return f"{keyword} {spelled}{self._newline}"


def _read_entries(text: str) -> Iterator[_PoEntry]:
    """Yield each entry. Comments that belong to none come as an entry with no fields."""
    entry = _PoEntry(1)
    pieces = defaultdict[str, list[str]](list)
    keyword = ""
    for number, line in enumerate(split_lines(text + "\n" * (not text.endswith(("\n", "\r")))), 1):
        is_comment = line.text.lstrip()[:1] in ("", "#")
        found = None if is_comment else _LINE.fullmatch(line.text)
        if not is_comment and not (found and (found["keyword"] or keyword)):
            raise limits.corrupt(f"line {number} is neither a comment nor a field of gettext's")
        if found and found["keyword"] in ("msgctxt", "msgid") and entry.translation_lines:
            *finished, entry = _finish(entry, pieces)
            yield from finished
        if found:
            keyword = found["keyword"] or keyword
            entry.line = entry.line if pieces else number
            pieces[keyword].append(found["text"])
        in_translation = bool(entry.translation_lines) or (found and keyword.startswith("msgstr"))
        lines = entry.translation_lines if in_translation else entry.head
        lines.append(line.text + line.ending)
    if pieces:
        *finished, entry = _finish(entry, pieces)
        yield from finished
    yield entry


def _finish(entry: _PoEntry, pieces: dict[str, list[str]]) -> list[_PoEntry]:
    """Complete an entry from the pieces of its fields, and deal out the comments after it.

    Returns the entry, any obsolete ones after it as one with no fields, and the next one's start.
    """
    if "msgid" not in pieces or not entry.translation_lines:
        raise limits.corrupt(f"the message at line {entry.line} lacks its msgid or its msgstr")
    lines = entry.translation_lines
    end = max(i for i, line in enumerate(lines) if line.lstrip()[:1] not in ("", "#")) + 1
    comments = lines[end:]
    obsolete = max((i + 1 for i, line in enumerate(comments) if line.startswith("#~")), default=0)
    del lines[end:]
    entry.fields = {name: _unescaped("".join(parts), entry.line) for name, parts in pieces.items()}
    pieces.clear()
    return [entry, _PoEntry(0, comments[:obsolete]), _PoEntry(0, comments[obsolete:])]


def _unescaped(spelled: str, line: int) -> str:
    """Read a string in C's notation."""
    if "\\" not in spelled:
        return spelled
    try:
        with warnings.catch_warnings(action="ignore"):  # an unknown escape is kept
            return codecs.decode(spelled.encode(), "unicode_escape").encode("latin_1").decode()
    except UnicodeError:
        raise limits.corrupt(f"the message at line {line} has an invalid escape") from None


def _escaped(text: str) -> str:
    return _CONTROLS.sub(lambda control: f"\\{ord(control[0]):03o}", escape(text))


def _counts_by_form(plural_forms: str) -> list[list[int]] | None:
    """Return the everyday numbers that take each form, or None if the header is not valid."""
    found = _PLURAL_FORMS.search(plural_forms)
    if not found:
        return None
    forms: list[list[int]] = [[] for _ in range(int(found["count"]))]
    with suppress(ValueError, IndexError, ArithmeticError):
        form_of = gettext.c2py(found["rule"].strip())
        for count in EVERYDAY_COUNTS:
            forms[form_of(count)].append(count)
        return forms
    return None


def _gettext_locale(tag: str) -> str:
    """Return a language as gettext spells it: pt_BR, and zh_TW with no script."""
    return _CHINESE_LOCALES.get(tag) or re.sub("-Han[st]", "", tag).replace("-", "_")
