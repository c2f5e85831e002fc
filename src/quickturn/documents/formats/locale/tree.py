"""What JSON and YAML locale files share: a tree of keys, whose strings are edited in place.

A translation is written as a JSON string, which YAML reads too.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from quickturn.documents.formats import limits
from quickturn.documents.formats.locale.message import LocaleDocument, MessageTraits
from quickturn.documents.formats.locale.plurals import CATEGORIES, missing_categories
from quickturn.documents.formats.segments import InputFile, OutputOptions
from quickturn.documents.locales import known_code
from quickturn.runtime.errors import InputError
from quickturn.text.languages import base_code
from quickturn.translation.protection.spans import Edit, apply_edits

# Files of Chrome's extensions and of FormatJS describe each message in an object.
_MESSAGE_FIELDS = ("message", "defaultMessage", "string")
_NOTE_FIELDS = ("description", "placeholders", "context", "developer_comment", "character_limit")
# What Rails keeps among its messages, and what describes a file
_SETTING = re.compile(r"(?:.*\.)?(?:date\.order\..*|round_mode|[@$][^.]*(?:\..*)?)")
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")


@dataclass(slots=True)
class TreeNode:
    """A value in a file, and where it stands. A list's keys are its indexes."""

    kind: Literal["string", "map", "list", "other"]
    start: int
    end: int = 0  # of a scalar
    text: str = ""  # a string's value, or any other scalar's spelling
    key_start: int = 0
    key_end: int = 0
    is_block: bool = False  # a YAML map whose entries need no commas
    children: "dict[str, TreeNode]" = field(default_factory=dict)


class TreeDocument(LocaleDocument):
    """A locale file with a segment for each string that the existing translation lacks."""

    def __init__(self, file: InputFile, parse: Callable[[str], list[TreeNode]]) -> None:
        """`parse` returns the documents of a text."""
        super().__init__(file, file.suffix)
        self._text = file.decode()
        self.with_bom = file.has_bom
        self._edits: list[Edit] = []
        try:
            existing = [_under_language(root, file.target) for root in parse(file.existing or "")]
        except InputError as error:
            message = f"Its existing translation cannot be read. {error}"
            raise type(error)(message, code=error.code) from None
        for index, root in enumerate(parse(self._text)):
            messages = _under_language(root, file.source)
            if messages is not root:
                key = self._text[messages.key_start : messages.key_end]
                is_plain = key[0] not in "\"'"
                new_key = self.locale if is_plain else quoted(self.locale)
                self._edits.append(Edit(messages.key_start, messages.key_end, new_key))
            self._described = _has_described_messages(messages)
            self._add(messages, existing[index] if index < len(existing) else None, ())
        self.finish_reading()

    def _add(
        self,
        node: TreeNode,
        existing: TreeNode | None,
        path: tuple[str, ...],
        plural_form: str = "",
    ) -> None:
        self.place = ".".join(path)
        is_note = self._described and len(path) == 2 and path[1] not in _MESSAGE_FIELDS
        if is_note:
            return
        if node.kind in ("map", "list"):
            self._add_children(node, existing, path)
        elif existing and (existing.text or existing.children) and existing.text != "null":
            self._edits.append(Edit(node.start, node.end, _in_one_line(existing)))
            if node.kind == "string":
                self.kept_texts.append(node.text)
        elif node.kind == "string" and not _SETTING.fullmatch(self.place):
            self.add_message(
                node.text, partial(self._replace, node), MessageTraits(plural_form=plural_form)
            )

    def _add_children(
        self, node: TreeNode, existing: TreeNode | None, path: tuple[str, ...]
    ) -> None:
        known = existing.children if existing else {}
        extra = {key: child for key, child in known.items() if key not in node.children}
        if existing and existing.kind == "string" and existing.text:
            extra = {"": existing}
        if node.kind == "map" and node.children and "" not in extra:
            last = next(reversed(node.children.values()))
            for key, child in extra.items():
                self._insert(node, last, key, _in_one_line(child))
            self._add_plural_forms(node, known, path)
        else:
            for child in extra.values():
                reason = "This existing translation has no place in the source, and was left out."
                self.report("in_doubt", reason, _in_one_line(child), place=self.place)
        for key, child in node.children.items():
            self._add(child, known.get(key), (*path, key), _plural_form(node, key))

    def _add_plural_forms(
        self, node: TreeNode, known: dict[str, TreeNode], path: tuple[str, ...]
    ) -> None:
        """Add the forms that the target needs beside each `other`, or i18next's `key_other`."""
        for key, other in node.children.items():
            if _plural_form(node, key) != "other" or other.kind != "string":
                continue
            keys = {name: key.removesuffix("other") + name for name in CATEGORIES}
            present = [name for name in keys if keys[name] in node.children or keys[name] in known]
            for name in missing_categories(self.locale, present):
                self.place = ".".join((*path, keys[name]))
                insert = partial(self._insert_text, node, other, keys[name])
                self.add_message(
                    other.text, insert, MessageTraits(plural_form=name, is_added_form=True)
                )

    def _replace(self, node: TreeNode, text: str) -> None:
        if text != node.text:
            self._edits.append(Edit(node.start, node.end, quoted(text)))

    def _insert_text(self, parent: TreeNode, before: TreeNode, key: str, text: str) -> None:
        self._insert(parent, before, key, quoted(text))

    def _insert(self, parent: TreeNode, before: TreeNode, key: str, value: str) -> None:
        """Put a new entry before another, on a line of its own if that one has one."""
        start = before.key_start
        nearby = self._text[max(start - 1000, 0) : start]
        line = re.search(r"(\r\n?|\n)([^\r\n]*)\Z", nearby)
        newline, indent = line.groups() if line else ("\n", nearby)
        if parent.is_block:  # its first key may follow a list's dash
            gap = newline + " " * len(indent)
        else:
            gap = ", " if indent.strip() else f",{newline}{indent}"
        self._edits.append(Edit(start, start, f"{quoted(key)}: {value}{gap}"))

    def serialise(self, output: OutputOptions) -> bytes:
        self.write_messages()
        edits = sorted(self._edits, key=lambda edit: (edit.start, edit.end))
        return apply_edits(self._text, edits).encode("utf-8-sig" if self.with_bom else "utf-8")


def quoted(text: str) -> str:
    """Return a string as both JSON and YAML read it."""
    spelled = json.dumps(text, ensure_ascii=False)
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", spelled)


def check_tree_size(values: int, depth: int) -> None:
    """Refuse a tree that has come to this many values, or this depth."""
    if depth > limits.MAX_TREE_NESTING:
        raise limits.too_deep(limits.MAX_TREE_NESTING)
    limits.check_count(values, limits.MAX_MESSAGES, "or more values")


def _plural_form(parent: TreeNode, key: str) -> str:
    """Return the category that a key such as `few` or `files_few` names among its siblings."""
    form = key.rpartition("_")[2]
    prefix = key.removesuffix(form)
    is_plural = all(prefix + name in parent.children for name in ("one", "other"))
    return form if is_plural and form in CATEGORIES else ""


def _in_one_line(node: TreeNode) -> str:
    if node.kind == "string":
        return quoted(node.text)
    if node.kind == "other":
        return node.text or "null"
    if node.kind == "list":
        return f"[{', '.join(map(_in_one_line, node.children.values()))}]"
    entries = (f"{quoted(key)}: {_in_one_line(child)}" for key, child in node.children.items())
    return f"{{{', '.join(entries)}}}"


def _under_language(root: TreeNode, language: str | None) -> TreeNode:
    """Return the map under a file's one key, if that names its language, as in Rails.

    Where the language is known, a key such as `id` or `my` is only a key.
    """
    languages = list(_language_maps(root))
    if not languages or len(languages) < len(root.children):
        return root
    named = {base_code(known_code(key) or "") for key in root.children}
    if language and named.isdisjoint([base_code(language), "en"]):
        return root
    if len(languages) > 1:
        names = ", ".join(root.children)[:100]
        raise limits.unsupported(f"it holds several languages ({names}). Give each its own file")
    return languages[0]


def _language_maps(root: TreeNode) -> Iterator[TreeNode]:
    for key, child in root.children.items():
        if child.kind == "map" and known_code(key):
            yield child


def _has_described_messages(root: TreeNode) -> bool:
    fields = {key for message in root.children.values() for key in message.children}
    texts = fields.intersection(_MESSAGE_FIELDS)
    if len(texts) != 1 or not fields.issubset([*texts, *_NOTE_FIELDS]):
        return False
    return all(texts.issubset(message.children) for message in root.children.values())
