"""The attributes of HTML that people read, such as a picture's `alt`."""

import html
import re
from collections.abc import Collection, Iterator, Mapping

from quickturn.text.sentences import has_letters
from quickturn.translation.markup.parser import ATTRIBUTE, MarkupToken, html_start_tags

_READABLE = ("alt", "title", "placeholder", "aria-label", "label", "summary")
_READABLE_META = re.compile(r"(?:og:|twitter:)?(?:description|title)|keywords")
_HINT = re.compile(rf"(?:{'|'.join(_READABLE)}|value|content)\s*=", re.IGNORECASE)


def read_attributes(tag: str, element: str) -> dict[str, str]:
    """Return the attributes of an element's start tag, by their names in lower case."""
    found = ATTRIBUTE.findall(tag[len(element) + 1 : -1])
    return {name.lower(): html.unescape("".join(value)) for name, *value in found}


def with_attributes(tag: str, element: str, new: Mapping[str, str]) -> str:
    """Set attributes in an element's start tag. One that does not change keeps its spelling."""
    old = read_attributes(tag, element)

    def rewritten(attribute: re.Match[str]) -> str:
        name = attribute[1].lower()
        if name in new and new[name] != old[name]:
            return f'{attribute[1]}="{html.escape(new[name])}"'
        return attribute[0]

    head = tag[: len(element) + 1]
    added = "".join(f' {name}="{value}"' for name, value in new.items() if name not in old)
    return f"{head}{added}{ATTRIBUTE.sub(rewritten, tag[len(head) : -1])}>"


def readable_attributes(element: str, attributes: Mapping[str, str]) -> dict[str, str]:
    """Return those of an element's attributes that people read."""
    if element == "link":  # its title names a style sheet
        return {}
    readable = set() if attributes.get("translate") == "no" else set(_READABLE)
    if element == "input" and attributes.get("type", "").lower() in ("button", "reset", "submit"):
        readable.add("value")
    if element == "meta":
        subject = attributes.get("name", attributes.get("property", ""))
        if _READABLE_META.fullmatch(subject):
            readable.add("content")
    return {name: value for name, value in attributes.items() if name in readable}


def may_have_attribute_texts(markup: str) -> bool:
    """A quick test, which is true wherever `attribute_texts` would find any."""
    return "<" in markup and bool(_HINT.search(markup))


def attribute_texts(markup: str, ignore_tags: Collection[str]) -> list[str]:
    """List the values that people read in the markup's tags, each once."""
    found = (text for _, texts in _readable_tags(markup, ignore_tags) for text in texts.values())
    return list(dict.fromkeys(filter(has_letters, found)))


def with_attribute_texts(
    markup: str, ignore_tags: Collection[str], translations: Mapping[str, str]
) -> str:
    """Put in the translations of what `attribute_texts` lists."""
    parts = []
    position = 0
    for token, texts in _readable_tags(markup, ignore_tags):
        new = {name: translations.get(text, text) for name, text in texts.items()}
        parts.append(markup[position : token.start])
        parts.append(with_attributes(markup[token.start : token.end], token.name, new))
        position = token.end
    return "".join(parts) + markup[position:]


def _readable_tags(
    markup: str, ignore_tags: Collection[str]
) -> Iterator[tuple[MarkupToken, dict[str, str]]]:
    if may_have_attribute_texts(markup):
        for token in html_start_tags(markup, ignore_tags):
            attributes = read_attributes(markup[token.start : token.end], token.name)
            yield token, readable_attributes(token.name, attributes)
