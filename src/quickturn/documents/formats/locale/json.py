"""JSON locale files. Comments and trailing commas, which Shopify's themes have, are allowed."""

import json
import re

from quickturn.documents.formats import limits
from quickturn.documents.formats.locale.tree import TreeDocument, TreeNode, check_tree_size
from quickturn.documents.formats.segments import InputFile

_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(?P<extra>//[^\r\n]*+|/\*.*?(?:\*/|\Z))", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(?P<extra>,)(?=\s*+[}}\]])", re.DOTALL)
_TOKEN = re.compile(rf'{_STRING}|[{{}}\[\]]|[^\s,:{{}}\[\]"]++', re.DOTALL)


def open_document(file: InputFile) -> TreeDocument:
    """Open a .json file."""
    return TreeDocument(file, _parse)


def _parse(text: str) -> list[TreeNode]:
    for pattern in (_COMMENT, _TRAILING_COMMA):
        text = pattern.sub(_blanked, text)
    if not text.strip():
        return []
    for count, _ in enumerate(_TOKEN.finditer(text)):  # before anything is built of them
        check_tree_size(count // 2, 0)
    try:
        json.loads(text, strict=False, parse_int=str)
    except json.JSONDecodeError as error:
        raise limits.corrupt(f"line {error.lineno} is not valid JSON ({error.msg})") from None
    except RecursionError:
        raise limits.too_deep(limits.MAX_TREE_NESTING) from None
    return _locate_values(text)


def _blanked(found: re.Match[str]) -> str:
    return re.sub(r"[^\r\n]", " ", found[0]) if found["extra"] else found[0]


def _locate_values(text: str) -> list[TreeNode]:
    """Build the tree of valid JSON. The json module cannot say where a value stands."""
    opened = [TreeNode("list", 0)]
    key: re.Match[str] | None = None
    for token in _TOKEN.finditer(text):
        parent = opened[-1]
        if token[0] in "}]":
            opened.pop()
        elif parent.kind == "map" and key is None:
            key = token
        else:
            node = _node_at(token)
            name = str(len(parent.children))
            if key:
                name = json.loads(key[0], strict=False)
                node.key_start, node.key_end = key.span()
                key = None
            parent.children[name] = node
            if node.kind in ("map", "list"):
                opened.append(node)
                check_tree_size(0, len(opened) - 1)
    return list(opened[0].children.values())


def _node_at(token: re.Match[str]) -> TreeNode:
    if token[0] in "{[":
        return TreeNode("map" if token[0] == "{" else "list", token.start())
    if not token[0].startswith('"'):
        return TreeNode("other", *token.span(), token[0])
    value = json.loads(token[0], strict=False)
    if re.search("[\ud800-\udfff]", value):  # half a character, which no model can read
        return TreeNode("other", *token.span(), token[0])
    return TreeNode("string", *token.span(), value)
