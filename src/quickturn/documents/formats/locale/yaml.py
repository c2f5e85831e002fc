"""YAML locale files. Comments, anchors and aliases stay, and no alias or tag is ever resolved."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from quickturn.documents.formats import limits
from quickturn.documents.formats.locale.tree import TreeDocument, TreeNode, check_tree_size
from quickturn.documents.formats.segments import InputFile

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_RESOLVER: Any = yaml.resolver.Resolver()
_STRING_TAG = "tag:yaml.org,2002:str"
_LABELS = ("Yes", "No", "On", "Off")  # words in YAML 1.2, and booleans only in 1.1
_PROPERTIES = re.compile(r"(?:[&!]\S*+\s++)*+")  # an anchor or a tag


def open_document(file: InputFile) -> TreeDocument:
    """Open a .yaml or .yml file."""
    return TreeDocument(file, _parse)


def _parse(text: str) -> list[TreeNode]:
    opened = [TreeNode("list", 0)]
    key: TreeNode | None = None
    for count, event in enumerate(_events(text)):
        check_tree_size(count // 2, len(opened) - 1)
        parent = opened[-1]
        if isinstance(event, yaml.CollectionEndEvent):
            opened.pop()
        if not isinstance(event, yaml.NodeEvent):
            continue
        node = _node_at(event, text)
        if parent.kind == "map" and key is None:
            if node.kind in ("map", "list"):
                line = limits.count_lines(text[: node.start]) + 1
                raise limits.unsupported(f"the key in line {line} is not a simple one")
            key = node
            continue
        name = str(len(parent.children))
        if key:
            name = key.text
            node.key_start = key.start
            node.key_end = key.end
            key = None
        parent.children[name] = node
        if node.kind in ("map", "list"):
            opened.append(node)
    return list(opened[0].children.values())


def _events(text: str) -> Iterator[Any]:
    try:
        yield from yaml.parse(text, _LOADER)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise limits.corrupt(f"line {line} is not valid YAML ({error.problem})") from None
    except yaml.YAMLError:
        raise limits.corrupt("it has a control character, which YAML does not allow") from None


def _node_at(event: Any, text: str) -> TreeNode:
    start = event.start_mark.index
    if isinstance(event, yaml.MappingStartEvent):
        return TreeNode("map", start, is_block=not event.flow_style)
    if isinstance(event, yaml.SequenceStartEvent):
        return TreeNode("list", start)
    raw = text[start : event.end_mark.index].rstrip()  # a block ends after its empty lines
    end = start + len(raw)
    if isinstance(event, yaml.AliasEvent):
        return TreeNode("other", start, end)
    if properties := _PROPERTIES.match(raw):
        start += properties.end()
    if event.tag not in (None, "!", _STRING_TAG):
        return TreeNode("other", start, end)
    is_plain = not event.style and not event.tag
    resolved = _RESOLVER.resolve(yaml.ScalarNode, event.value, (is_plain, False))
    is_symbol = is_plain and event.value.startswith(":")  # Ruby's
    is_string = resolved == _STRING_TAG or event.value in _LABELS
    kind: Any = "string" if is_string and not is_symbol else "other"
    return TreeNode(kind, start, end, event.value)
